"""What the schedules of custom kernels share: from one thread's routine to a block's loops."""
