"""What a client asks for: a job's options, inputs, outputs and environment."""
