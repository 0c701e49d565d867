// What _FusedMatMul and _FusedConv add to the plain ops, for float32:
//
//   output = activation(op(input 0, input 1) + bias + addend)
//
// Input 2 is the bias; an empty vector means none. Input 3, present if
// num_addends is 1, is the addend. Both sums broadcast as AddV2 does, so a pass
// may fuse without knowing shapes; the quick case is a bias with one value for
// each output channel and an addend of the output's shape.
//
// _ReshapedMatMul has a shape as input 3, before the addend. It reshapes to
// that between the two sums. _GatedConv has a factor for input 0 there.
#ifndef TROUPE_RUNTIME_KERNELS_NN_FUSION_H_
#define TROUPE_RUNTIME_KERNELS_NN_FUSION_H_

#include "absl/functional/function_ref.h"
#include "runtime/device/kernel.h"
#include "runtime/kernels/product/matrix_product.h"

namespace troupe {

// From "none", or the name of an Activation without its k, such as "Relu6".
absl::StatusOr<Activation> ParseActivation(absl::string_view name);
// The same of an attribute. Any other name fails the setup.
Activation ActivationOf(KernelSetup& setup, absl::string_view attr);

// Broadcasts two tensors of floats and combines them, slowly, for the shapes
// that a fused kernel has no quick way for.
absl::StatusOr<Tensor> Combined(const KernelContext& context, const Tensor& a,
                                const Tensor& b,
                                absl::FunctionRef<float(float, float)> combine);

// The bias, addend and activation that a fused product applies to its result.
// It never changes once it is made, so any thread may use it.
class Fusion {
 public:
  // For a plain op, which has no `activation` attribute, this adds nothing.
  explicit Fusion(KernelSetup& setup);

  // Sets output 0 by having `compute` fill a tensor of the op's `shape`.
  absl::Status Run(
      KernelContext& context, const Shape& shape,
      absl::FunctionRef<absl::Status(Tensor&, const Epilogue&)> compute) const;

 private:
  absl::Status FinishByBroadcasting(KernelContext& context,
                                    bool has_bias) const;

  bool is_fused_;
  bool reshapes_;
  int addend_input_;
  Activation activation_ = Activation::kNone;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_NN_FUSION_H_
