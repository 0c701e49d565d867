// Ops of a program's own. An op is a signature, in the notation of docs/ops.md,
// and a Kernel that computes it. The headers that are included below list the
// members of the types that are named here.
//
//   class Scale final : public Kernel {
//    public:
//     explicit Scale(KernelSetup& setup) : by_(setup.attrs.Float("by")) {}
//
//     absl::Status Compute(KernelContext& context) override {
//       const Tensor& x = context.input(0);
//       TROUPE_ASSIGN_OR_RETURN(Tensor* y,
//                               context.AllocateOutput(0, x.shape()));
//       for (int64_t i = 0; i < x.size(); ++i)
//         y->data<float>()[i] = by_ * x.data<float>()[i];
//       return absl::OkStatus();
//     }
//
//    private:
//     const float by_;
//   };
//
//   auto ops = std::make_shared<CustomOps>();
//   TROUPE_RETURN_IF_ERROR(ops->Add(
//       "Scale(x: float32) -> (y: float32) [by: float = 2] elementwise",
//       KernelOf<Scale>()));
//   auto session = Session::Load(path, {.custom_ops = ops});
//
// A kernel may rely on these:
//
// - Its constructor is given attributes that match the signature, with their
//   defaults restored. It refuses other values with KernelSetup::Fail.
// - Its inputs have the declared types. Their shapes and values are unchecked.
// - One thread at a time calls it, though not always the same one. Runs that
//   overlap have a kernel object each, so it may keep a cache without a lock.
//
// It must do these:
//
// - Set every output, or return an error, which ends the run. Never throw.
// - Leave its inputs' elements as they are.
// - Keep state that runs share in a Resource, which it finds in
//   `setup.environment.resources` and guards itself. Such an op must be
//   declared `stateful`, or else it may be computed only once, or merged with
//   another.
//
// Custom ops work in a Delegate, on "local://", and on "mpi://" if every rank
// adds them. The workers of "troupe://" are other programs, so it refuses them.
#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_CUSTOM_OPS_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_CUSTOM_OPS_H_

#include "runtime/device/derived.h"
#include "runtime/device/kernel.h"
#include "runtime/device/resource.h"
#include "runtime/executor/custom_op_registry.h"
#include "troupe/tensor.h"

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_CUSTOM_OPS_H_
