// The computing parts of collectives, whose transfers are ordinary edges.
#include "runtime/core/share.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/training/training_kernels.h"

namespace troupe {
namespace {

// Sets output 0 to the elements of the first `count` inputs, one after another.
absl::Status Join(KernelContext& context, int count,
                  absl::Span<const int64_t> shape) {
  int64_t size = 0;
  for (int i = 0; i < count; ++i) size += context.input(i).size();
  if (size != NumElements(shape))
    return InvalidArgument("the members' tensors differ in size: ", size,
                           " elements do not fill the shape ", shape);
  TROUPE_ASSIGN_OR_RETURN(Tensor * joined, context.AllocateOutput(0, shape));
  char* next = joined->raw();
  for (int i = 0; i < count; ++i) {
    const Tensor& part = context.input(i);
    CopyElements(part.dtype(), part.raw(), next, part.size());
    next += part.bytes();
  }
  return absl::OkStatus();
}

absl::Status PackBucket(KernelContext& context) {
  int64_t size = 0;
  for (int i = 0; i < context.num_inputs(); ++i)
    size += context.input(i).size();
  return Join(context, context.num_inputs(), {size});
}

// The outputs are views of the bucket, in the shapes of the other inputs.
absl::Status UnpackBucket(KernelContext& context) {
  const Tensor& bucket = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectRank(bucket, 1, "the bucket"));
  int64_t begin = 0;
  for (int i = 0; i < context.num_outputs(); ++i) {
    const Tensor& like = context.input(i + 1);
    if (like.size() > bucket.size() - begin)
      return InvalidArgument("the bucket is too small for its tensors");
    context.SetOutput(i, bucket.Rows(begin, begin + like.size()));
    TROUPE_RETURN_IF_ERROR(context.output(i).Reshape(like.shape()));
    begin += like.size();
  }
  return absl::OkStatus();
}

absl::Status SplitChunks(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor flat,
                          context.input(0).Reshaped({context.input(0).size()}));
  const int parts = context.num_outputs();
  for (int i = 0; i < parts; ++i)
    context.SetOutput(i, flat.Rows(ChunkStart(flat.size(), i, parts),
                                   ChunkStart(flat.size(), i + 1, parts)));
  return absl::OkStatus();
}

absl::Status JoinChunks(KernelContext& context) {
  const int chunks = context.num_inputs() - 1;
  return Join(context, chunks, context.input(chunks).shape());
}

}  // namespace

void AddExchangeKernels(KernelRegistry& kernels) {
  kernels.Add("_JoinChunks", JoinChunks);
  kernels.Add("_PackBucket", PackBucket);
  kernels.Add("_SplitChunks", SplitChunks);
  kernels.Add("_UnpackBucket", UnpackBucket);
}

}  // namespace troupe
