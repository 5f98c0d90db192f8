"""Load the layers that every program needs, which makes `import aakaar` a tenth quicker.

What a module makes lasts, so the garbage collector waits, and is then spared those objects. Going
from the bottom up keeps the stack of imports shallow.
"""

import gc
import importlib

_LAYERS = ("ir", "rules", "compiler", "engine.budget", "frontend.tensor_class", "nn", "optim")

if gc.isenabled() and not gc.get_freeze_count():  # or the program manages the collector itself
    gc.disable()
    try:
        for _name in ("llvmlite.binding", *(f"aakaar.{layer}" for layer in _LAYERS)):
            importlib.import_module(_name)
        gc.freeze()
        gc.unfreeze()  # the pair moves all objects to the oldest generation, and looks at none
    finally:
        gc.enable()
