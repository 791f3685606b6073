"""gRPC, TLS and addresses."""
