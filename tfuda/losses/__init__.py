"""Pure functions of tensors, one idea a file. None of them knows of replicas."""
