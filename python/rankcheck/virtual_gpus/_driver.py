"""Whether this process has started the GPUs' driver. After that, no fork of it can use them."""

import ctypes


class Driver:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.rankcheck_is_in_bad_fork.restype = ctypes.c_bool
        library.rankcheck_start_driver.restype = None

    def start(self) -> None:
        self._library.rankcheck_start_driver()

    def is_in_bad_fork(self) -> bool:
        return bool(self._library.rankcheck_is_in_bad_fork())
