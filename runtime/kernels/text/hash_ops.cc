// Ops that hash strings and crosses of features. A trained model depends on the
// exact hash values, so each function here is the one that TensorFlow uses.
#include <farmhash.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/text/map_strings.h"
#include "runtime/kernels/text/text_kernels.h"

namespace troupe {
namespace {

constexpr uint64_t kMurmurFactor = 0xC6A4A7935BD1E995;

// Removes up to eight bytes from `text`, as a little-endian number.
uint64_t TakeWord(absl::string_view& text) {
  uint64_t word = 0;
  const size_t size = std::min(text.size(), sizeof(word));
  std::memcpy(&word, text.data(), size);
  text.remove_prefix(size);
  return word;
}

uint64_t Fold(uint64_t value) { return value ^ value >> 47; }

uint64_t MurmurAbsorb(uint64_t hash, uint64_t word) {
  return (hash ^ Fold(word * kMurmurFactor) * kMurmurFactor) * kMurmurFactor;
}

uint64_t MurmurFinish(uint64_t hash) {
  return Fold(Fold(hash) * kMurmurFactor);
}

uint64_t MurmurHash64A(absl::string_view text) {
  constexpr uint64_t kSeed = 0xDECAFCAFFE;
  uint64_t hash = kSeed ^ text.size() * kMurmurFactor;
  while (text.size() >= sizeof(hash)) hash = MurmurAbsorb(hash, TakeWord(text));
  if (!text.empty()) hash = (hash ^ TakeWord(text)) * kMurmurFactor;
  return MurmurFinish(hash);
}

uint64_t SipHash24(uint64_t key0, uint64_t key1, absl::string_view text) {
  uint64_t v0 = key0 ^ 0x736F6D6570736575;
  uint64_t v1 = key1 ^ 0x646F72616E646F6D;
  uint64_t v2 = key0 ^ 0x6C7967656E657261;
  uint64_t v3 = key1 ^ 0x7465646279746573;
  const auto mix = [](uint64_t& sum, uint64_t& rotated, int bits) {
    sum += rotated;
    rotated = std::rotl(rotated, bits) ^ sum;
  };
  const auto run_rounds = [&](int count) {
    for (int round = 0; round < count; ++round) {
      mix(v0, v1, 13);
      v0 = std::rotl(v0, 32);
      mix(v2, v3, 16);
      mix(v0, v3, 21);
      mix(v2, v1, 17);
      v2 = std::rotl(v2, 32);
    }
  };
  const auto absorb = [&](uint64_t word) {
    v3 ^= word;
    run_rounds(2);
    v0 ^= word;
  };
  const uint64_t length = text.size();
  while (text.size() >= sizeof(length)) absorb(TakeWord(text));
  absorb(TakeWord(text) | length << 56);
  v2 ^= 0xFF;
  run_rounds(4);
  return v0 ^ v1 ^ v2 ^ v3;
}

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
    if (hash_ == Hash::kFarm) return util::Fingerprint64(text);
    if (hash_ == Hash::kMurmur) return MurmurHash64A(text);
    return SipHash24(key_[0], key_[1], text);
  }

  const Hash hash_;
  const int64_t buckets_;
  const std::vector<int64_t> key_;
};

// Makes every combination of one value from each column, for each row of a
// batch. The last column varies fastest.
class SparseCrossKernel : public Kernel {
 public:
  explicit SparseCrossKernel(KernelSetup& setup)
      : sparse_count_(static_cast<int>(setup.attrs.Int("N"))),
        buckets_(setup.attrs.Int("num_buckets")),
        key_(setup.attrs.Int("hash_key")) {
    if (buckets_ <= 0) buckets_ = std::numeric_limits<int64_t>::max();
    if (std::ssize(setup.attrs.Types("sparse_types")) != sparse_count_ ||
        setup.input_types.empty()) {
      setup.Fail(InvalidArgument(
          "a cross needs columns, and values for each sparse one"));
    }
    if (setup.output_types[1] !=
        (setup.attrs.Bool("hashed_output") ? DType::kInt64 : DType::kString)) {
      setup.Fail(
          InvalidArgument("out_type must be int64 if hashed, or else string"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Column> columns,
                            ReadColumns(context));
    const int64_t rows = columns[0].splits.size() - 1;
    const auto combinations = [&](int64_t row) {
      int64_t product = 1;
      for (const Column& column : columns)
        product = NumElements({product, column.width(row)});
      return product;
    };
    int64_t total = 0;
    int64_t widest = 0;
    for (int64_t row = 0; row < rows; ++row) {
      total = SizeSum({total, combinations(row)});
      widest = std::max(widest, combinations(row));
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * indices,
                            context.AllocateOutput(0, {total, 2}));
    TROUPE_ASSIGN_OR_RETURN(Tensor * values,
                            context.AllocateOutput(1, {total}));
    for (int64_t row = 0, at = 0; row < rows; ++row) {
      for (int64_t i = 0, count = combinations(row); i < count; ++i, ++at) {
        indices->data<int64_t>()[2 * at] = row;
        indices->data<int64_t>()[2 * at + 1] = i;
        Cross(columns, row, i, count, *values, at);
      }
    }
    return SetIntVectorOutput(context, 2, {rows, widest});
  }

 private:
  struct Column {
    int64_t begin(int64_t row) const { return splits.data<int64_t>()[row]; }
    int64_t width(int64_t row) const { return begin(row + 1) - begin(row); }

    Tensor values;  // Strings or int64.
    Tensor splits;
  };

  absl::StatusOr<Column> SparseColumn(const KernelContext& context,
                                      int i) const {
    const Tensor& indices = context.input(i);
    const Tensor& values = context.input(sparse_count_ + i);
    const Tensor& shape = context.input(2 * sparse_count_ + i);
    TROUPE_RETURN_IF_ERROR(ExpectShape(indices, {values.size(), 2}, "indices"));
    TROUPE_RETURN_IF_ERROR(ExpectShape(shape, {2}, "a sparse shape"));
    const int64_t rows = shape.scalar<int64_t>();
    TROUPE_ASSIGN_OR_RETURN(Tensor splits,
                            IndexVector(context, SizeSum({rows, 1})));
    int64_t at = 0;
    for (int64_t row = 0; row < rows; ++row) {
      while (at < values.size() && indices.data<int64_t>()[2 * at] == row) ++at;
      splits.data<int64_t>()[row + 1] = at;
    }
    return Column{values, splits};
  }

  static absl::StatusOr<Column> DenseColumn(const KernelContext& context,
                                            const Tensor& values) {
    TROUPE_RETURN_IF_ERROR(ExpectRank(values, 2, "a dense input"));
    TROUPE_ASSIGN_OR_RETURN(Tensor splits,
                            IndexVector(context, SizeSum({values.dim(0), 1})));
    for (int64_t row = 0; row < splits.size(); ++row) {
      splits.data<int64_t>()[row] = row * values.dim(1);
    }
    return Column{values, splits};
  }

  absl::StatusOr<std::vector<Column>> ReadColumns(
      const KernelContext& context) const {
    std::vector<Column> columns(context.num_inputs() - 2 * sparse_count_);
    for (int i = 0; i < std::ssize(columns); ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          columns[i],
          i < sparse_count_
              ? SparseColumn(context, i)
              : DenseColumn(context, context.input(2 * sparse_count_ + i)));
      const DType dtype = columns[i].values.dtype();
      if (dtype != DType::kInt64 && dtype != DType::kString)
        return UnsupportedType(dtype);
      if (columns[i].splits.size() != columns[0].splits.size()) {
        return InvalidArgument("columns 0 and ", i, " differ in batch size");
      }
    }
    return columns;
  }

  // Stores combination `number`, of the row's `count`, as element `at`.
  void Cross(const std::vector<Column>& columns, int64_t row, int64_t number,
             int64_t count, Tensor& output, int64_t at) const {
    uint64_t hash = key_;
    for (const Column& column : columns) {
      count /= column.width(row);
      const int64_t index =
          column.begin(row) + number / count % column.width(row);
      const Tensor& values = column.values;
      const bool is_text = values.dtype() == DType::kString;
      if (output.dtype() == DType::kString) {
        absl::StrAppend(output.data<std::string>() + at,
                        &column == columns.data() ? "" : "_X_",
                        is_text ? values.data<std::string>()[index]
                                : absl::StrCat(values.data<int64_t>()[index]));
      } else {
        const uint64_t word =
            is_text ? util::Fingerprint64(values.data<std::string>()[index])
                    : values.data<uint64_t>()[index];
        hash = MurmurFinish(MurmurAbsorb(hash ^ kMurmurFactor, word));
        output.data<uint64_t>()[at] = hash % buckets_;
      }
    }
  }

  const int sparse_count_;
  int64_t buckets_;
  const uint64_t key_;
};

}  // namespace

void AddHashKernels(KernelRegistry& kernels) {
  kernels.Add("SparseCross", KernelOf<SparseCrossKernel>());
  kernels.Add("StringToHashBucket", KernelOf<HashBucketKernel>(Hash::kMurmur));
  kernels.Add("StringToHashBucketFast",
              KernelOf<HashBucketKernel>(Hash::kFarm));
  kernels.Add("StringToHashBucketStrong",
              KernelOf<HashBucketKernel>(Hash::kSip));
}

}  // namespace troupe
