"""Run ordinary Python on CPU vector units and GPUs, with the same answer on each.

>>> import abreast as ab
>>> ab.map(lambda x: x * x + 1, [1, 2, 3]).numpy()
array([ 2,  5, 10])
"""

from typing import TYPE_CHECKING

import abreast.frontend.tracing.tracing  # noqa: F401 (every way in starts by tracing)
from abreast import loading
from abreast.frontend.tracing.context import Context as _Context

_Context.load_array_library = loading.array_library

__version__ = "0.1.0"

if TYPE_CHECKING:
    from abreast.names import *  # noqa: F403
    from abreast.names import __array_api_version__ as __array_api_version__
    from abreast.names import __array_namespace_info__ as __array_namespace_info__
else:

    def __getattr__(name: str) -> object:
        globals()[name] = found = (
            loading.public_names() if name == "__all__" else loading.load(name)
        )
        return found

    def __dir__() -> list[str]:
        return [*loading.public_names(), "__version__"]
