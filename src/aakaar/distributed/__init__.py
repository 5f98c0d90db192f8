"""Several processes that train together, over MPI. Start them with `mpiexec -n 2 python ...`."""

from aakaar.distributed.collectives import ReduceOp as ReduceOp
from aakaar.distributed.collectives import Work as Work
from aakaar.distributed.collectives import all_gather as all_gather
from aakaar.distributed.collectives import all_gather_into_tensor as all_gather_into_tensor
from aakaar.distributed.collectives import all_gather_object as all_gather_object
from aakaar.distributed.collectives import all_reduce as all_reduce
from aakaar.distributed.collectives import barrier as barrier
from aakaar.distributed.collectives import broadcast as broadcast
from aakaar.distributed.collectives import broadcast_object_list as broadcast_object_list
from aakaar.distributed.collectives import reduce as reduce
from aakaar.distributed.membership import destroy_process_group as destroy_process_group
from aakaar.distributed.membership import get_backend as get_backend
from aakaar.distributed.membership import get_node_local_rank as get_node_local_rank
from aakaar.distributed.membership import get_rank as get_rank
from aakaar.distributed.membership import get_world_size as get_world_size
from aakaar.distributed.membership import init_process_group as init_process_group
from aakaar.distributed.membership import is_available as is_available
from aakaar.distributed.membership import is_initialized as is_initialized
from aakaar.frontend.namespaces import publish as _publish

_publish(__name__)
