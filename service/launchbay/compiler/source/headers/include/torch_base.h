// The standard headers that each of PyTorch's brings in.
#include <launchbay/float.h>
#include <launchbay/stdint.h>
