"""Which packages and libraries are NVIDIA's own. They pick their kernels by the GPU."""

import re

_LIBRARIES = (
    r"cublas|cudart|cudnn|cudss|cufft|cufile|cupti|curand|cusolver|cusparse|cutensor|nccl"
    r"|npp|nvblas|nvinfer|nvjitlink|nvjpeg|nvperf|nvrtc|nvshmem"
)
PROJECT = re.compile(rf"(?i)nvidia|cuda[-_]|pynvvideocodec|tensorrt[-_]cu|(lib)?({_LIBRARIES})")
FILE = re.compile(rf"(?i)(^|/)lib({_LIBRARIES})[^/]*$|^(usr/local|opt)/(cuda|nvidia)")
