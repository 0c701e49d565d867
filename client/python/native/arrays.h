// Tensors to and from NumPy arrays. The uncommon cases are in
// troupe/_arrays.py.
#ifndef TROUPE_CLIENT_PYTHON_NATIVE_ARRAYS_H_
#define TROUPE_CLIENT_PYTHON_NATIVE_ARRAYS_H_

#include <vector>

#include "actors/options.h"
#include "client/python/native/interpreter.h"

namespace troupe::python {

// The feeds of one run. They borrow the memory of arrays that are already of
// the right type and layout. No run keeps a borrowed tensor past its return, so
// the arrays are given back here, on the thread that has the lock.
class Feeds {
 public:
  explicit Feeds(size_t count);
  ~Feeds();
  Feeds(const Feeds&) = delete;
  Feeds& operator=(const Feeds&) = delete;

  // At most `count` times.
  void Add(const TensorSpec& spec, nb::handle value);

  const std::vector<Tensor>& tensors() const { return tensors_; }

 private:
  bool TryToBorrow(DType dtype, nb::handle value, bool check_type);

  std::vector<Py_buffer> views_;
  std::vector<Tensor> tensors_;
};

// Writable arrays, which take over the memory that nothing else shares.
nb::tuple ToArrays(std::vector<Tensor> tensors);

}  // namespace troupe::python

#endif  // TROUPE_CLIENT_PYTHON_NATIVE_ARRAYS_H_
