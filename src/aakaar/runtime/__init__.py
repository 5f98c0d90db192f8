"""Memory, the disk cache, and what runs machine code. Knows no compiler pass."""
