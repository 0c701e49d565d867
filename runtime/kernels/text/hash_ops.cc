// Ops that hash strings and other tensors.
#include <string>
#include <vector>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/text/hashes.h"
#include "runtime/kernels/text/map_strings.h"
#include "runtime/kernels/text/text_kernels.h"

namespace troupe {
namespace {

enum class Hash { kMurmur, kFarm, kSip };

class HashBucketKernel : public Kernel {
 public:
  HashBucketKernel(KernelSetup& setup, Hash hash)
      : hash_(hash),
        buckets_(setup.attrs.Int("num_buckets")),
        key_(setup.attrs.Ints("key")) {
    if (buckets_ < 1)
      setup.Fail(InvalidArgument("num_buckets must be positive"));
    if (hash == Hash::kSip && key_.size() != 2) {
      setup.Fail(InvalidArgument("key must have two elements"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    return MapStrings<int64_t>(
        context, [&](const std::string& text, int64_t& bucket) {
          bucket = static_cast<int64_t>(HashOf(text) % buckets_);
        });
  }

 private:
  uint64_t HashOf(const std::string& text) const {
    if (hash_ == Hash::kFarm) return FarmHash64(text);
    if (hash_ == Hash::kMurmur) return MurmurHash64A(text);
    return SipHash24(key_[0], key_[1], text);
  }

  const Hash hash_;
  const int64_t buckets_;
  const std::vector<int64_t> key_;
};

// Eight bytes for each row. A row of several strings hashes their hashes.
class FingerprintKernel final : public Kernel {
 public:
  explicit FingerprintKernel(KernelSetup& setup) {
    const DType dtype = setup.input_types[0];
    if (!IsPlain(dtype) && dtype != DType::kString)
      setup.Fail(UnsupportedType(dtype));
  }

  absl::Status Compute(KernelContext& context) override {
    Tensor data = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(data, 1, "data"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "method"));
    if (const auto& method = context.input(1).scalar<std::string>();
        method != "farmhash64")
      return InvalidArgument("method '", method, "' is not farmhash64");
    const int64_t rows = data.dim(0);
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(0, {rows, 8}));
    if (data.dtype() == DType::kString) {
      Tensor hashes = *output;
      if (data.size() != rows) {
        TROUPE_ASSIGN_OR_RETURN(hashes,
                                context.Allocate(DType::kInt64, data.shape()));
      }
      for (int64_t i = 0; i < data.size(); ++i)
        hashes.data<uint64_t>()[i] = FarmHash64(data.data<std::string>()[i]);
      if (data.size() == rows) return absl::OkStatus();
      data = std::move(hashes);
    }
    for (int64_t row = 0; row < rows; ++row) {
      const size_t bytes = data.bytes() / rows;
      output->data<uint64_t>()[row] =
          FarmHash64({data.raw() + row * bytes, bytes});
    }
    return absl::OkStatus();
  }
};

// The low half is never 0 or 1, which a table may keep for itself.
absl::Status SdcaFprint(KernelContext& context) {
  const Tensor& input = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectRank(input, 1, "input"));
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(0, {input.size(), 2}));
  uint64_t* next = output->data<uint64_t>();
  for (const std::string& text : input.flat<std::string>()) {
    const auto [low, high] = FarmHash128(text);
    *next++ = low >= 2 ? low : low - 2;
    *next++ = high;
  }
  return absl::OkStatus();
}

}  // namespace

void AddHashKernels(KernelRegistry& kernels) {
  kernels.Add("Fingerprint", KernelOf<FingerprintKernel>());
  kernels.Add("SdcaFprint", SdcaFprint);
  kernels.Add("StringToHashBucket", KernelOf<HashBucketKernel>(Hash::kMurmur));
  kernels.Add("StringToHashBucketFast",
              KernelOf<HashBucketKernel>(Hash::kFarm));
  kernels.Add("StringToHashBucketStrong",
              KernelOf<HashBucketKernel>(Hash::kSip));
}

}  // namespace troupe
