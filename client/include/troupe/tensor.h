// The values that every part of the API takes and gives. The runtime works on
// these very types, so nothing is converted on the way in or out. The headers
// that are included below list their members.
//
// A Tensor is an array of one DType, in row-major order.
//
//   const Tensor x = Tensor::Vector<float>({1, 2, 3});
//   TROUPE_ASSIGN_OR_RETURN(Tensor y, Tensor::Allocate(DType::kFloat, {2, 3}));
//   for (float& element : y.flat<float>()) element = 0;
//
// - Copies share the elements, which last as long as any copy does. Write to
//   them only while IsSoleOwner(); Clone() gives elements that are your own.
// - Tensor::Borrow wraps your own memory, which must outlast the runs that are
//   fed with it and the results that share it.
// - A default Tensor has no value, and is refused as a feed.
// - Asking for elements as a type other than dtype() is not checked.
// - Threads may read and copy one Tensor at once. To change one, a thread must
//   have it to itself, as with std::shared_ptr.
//
// A Shape lists a tensor's sizes, and a PartialShape may leave some of them, or
// their number, unknown.
//
// A CancellationToken ends the runs and waits that were given it, with
// CANCELLED. Any thread may call Cancel(), and the token stays cancelled. It
// must outlive what it was given to.
//
// TROUPE_RETURN_IF_ERROR(status) and TROUPE_ASSIGN_OR_RETURN(name, status_or)
// pass a failure on to the caller, and InvalidArgument(...) and its like make
// one from the pieces of a message.
#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_TENSOR_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_TENSOR_H_

#include "runtime/core/cancellation.h"
#include "runtime/core/dtype.h"
#include "runtime/core/shape.h"
#include "runtime/core/status.h"
#include "runtime/core/tensor.h"

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_TENSOR_H_
