"""What older results files lack."""

import functools
import re

from layer_tests.backends.openvino_errors import diagnose
from layer_tests.core.result import Status


@functools.lru_cache(maxsize=4096)
def recovered_cause(status: Status, message: str) -> str:
    """The first release wrote no `cause`, so it is read from the message as that release worded it."""
    if not status.wrong:
        return diagnose(message).cause or status
    if status is Status.WRONG_DTYPE and len(dtypes := re.findall(r"(?:eager|; \w+) (\w+)\[", message)) == 2:
        return f"{dtypes[1]} in place of {dtypes[0]}"
    if status is Status.WRONG_VALUE:
        return "NaN or infinity in other places" if "NaN and infinity" in message else "Other values"
    return {Status.WRONG_SHAPE: "Another shape", Status.WRONG_DTYPE: "Another dtype"}.get(status, "Other outputs")


def was_killed(message: str) -> bool:
    """Nor did it write `killed`."""
    return bool(re.search(r"The worker died of SIG(KILL|TERM|HUP|QUIT)\.", message))
