"""One home for each family of ops. Importing it adds its rules to the tables."""

from aakaar.rules import activations as activations
from aakaar.rules import arithmetic as arithmetic
from aakaar.rules import attention as attention
from aakaar.rules import combining as combining
from aakaar.rules import convolution as convolution
from aakaar.rules import creation as creation
from aakaar.rules import elementary as elementary
from aakaar.rules import error_functions as error_functions
from aakaar.rules import launches as launches
from aakaar.rules import loops as loops
from aakaar.rules import normalization as normalization
from aakaar.rules import optimizers as optimizers
from aakaar.rules import permutations as permutations
from aakaar.rules import positions as positions
from aakaar.rules import products as products
from aakaar.rules import radix as radix
from aakaar.rules import recurrent as recurrent
from aakaar.rules import reductions as reductions
from aakaar.rules import resizing as resizing
from aakaar.rules import sampling as sampling
from aakaar.rules import scans as scans
from aakaar.rules import searching as searching
from aakaar.rules import sorting as sorting
from aakaar.rules import tape as tape
from aakaar.rules import views as views
from aakaar.rules import writes as writes
