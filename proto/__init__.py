"""The gRPC services. `./dev.sh stubs` generates the modules here from the .proto files."""
