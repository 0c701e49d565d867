// Another name by which programs for TensorFlow include TF_TString.
#ifndef TSL_PLATFORM_CTSTRING_INTERNAL_H_
#define TSL_PLATFORM_CTSTRING_INTERNAL_H_

#include "tensorflow/core/platform/ctstring.h"

#endif  // TSL_PLATFORM_CTSTRING_INTERNAL_H_
