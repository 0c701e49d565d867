// One change at a time to bytes, tensors and protobuf messages.
#ifndef TROUPE_TESTS_FUZZ_MUTATE_H_
#define TROUPE_TESTS_FUZZ_MUTATE_H_

#include <google/protobuf/message.h>

#include <string>

#include "runtime/core/tensor.h"
#include "tests/fuzz/choices.h"

namespace troupe {

// Any type that a constant can have.
DType ChooseType(Choices& choices);

// Of a few small dimensions, some of them 0.
Shape ChooseShape(Choices& choices);

// Small numbers, so that some serve as indices and sizes. `dtype` is as
// ChooseType gives.
Tensor ChooseTensor(Choices& choices, DType dtype, const Shape& shape);

void MutateBytes(Choices& choices, std::string& bytes);

// Changes the shape, or an element.
void MutateTensor(Choices& choices, Tensor& tensor);

// Changes, adds, repeats or removes a field at any depth.
void MutateProto(Choices& choices, google::protobuf::Message& message);

}  // namespace troupe

#endif  // TROUPE_TESTS_FUZZ_MUTATE_H_
