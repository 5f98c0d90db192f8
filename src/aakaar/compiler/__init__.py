"""From an `ir.Function` to machine code that can be called. Nothing here knows of tensors."""
