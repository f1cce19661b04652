// Parsed once for the files that use LibTorch. They include single operators, never all of ATen.
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>

#include "common_pch.h"
