// Built into NVRTC, or given by kernelweb_basics.h.
