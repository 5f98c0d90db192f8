"""From kernels to a plan: where each buffer lies, and which weights are prepacked."""
