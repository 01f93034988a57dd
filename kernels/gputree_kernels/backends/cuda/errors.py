"""The exceptions of the CUDA backend."""


class CudaUnavailableError(RuntimeError):
    """CUDA cannot be used; the message says what is missing."""


class CudaVerificationError(CudaUnavailableError):
    """A GPU is present, but failed the verification for this kind of fit."""


class CudaCompileError(RuntimeError):
    """The installed CUDA compiler cannot build a kernel for this GPU."""
