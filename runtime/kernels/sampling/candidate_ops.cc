// Drawing the few classes that a sampled loss sets against the true ones.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "runtime/device/file_access.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/random/random_source.h"
#include "runtime/kernels/sampling/sampling_kernels.h"
#include "runtime/kernels/text/text_lines.h"

namespace troupe {
namespace {

// Exactly uniform below `bound`, from one word or two at a time.
int64_t DrawBelow(WordReader& reader, uint64_t bound, int words) {
  const uint64_t largest = words == 1 ? UINT32_MAX : UINT64_MAX;
  const uint64_t surplus = std::has_single_bit(bound) ? 0 : largest % bound + 1;
  while (true) {
    uint64_t bits = reader.Word();
    if (words == 2) bits |= uint64_t{reader.Word()} << 32;
    if (bits >= surplus) return static_cast<int64_t>(bits % bound);
  }
}

absl::Status ExpectTrueClasses(const Tensor& classes, int64_t each) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(classes, 2, "true_classes"));
  return ExpectShape(classes, {classes.dim(0), each}, "true_classes");
}

// Draws classes in [0, range), and says how often each of them, and each true
// class, is expected in such a draw.
class CandidateSampler : public Kernel {
 public:
  explicit CandidateSampler(KernelSetup& setup)
      : source_(setup, RandomSource::Kind::kStateful, 1),
        count_(setup.attrs.Int("num_sampled")),
        range_(setup.attrs.Find("range_max") != nullptr
                   ? setup.attrs.Int("range_max")
                   : count_),
        is_unique_(setup.attrs.Bool("unique")),
        true_each_(setup.attrs.Int("num_true")) {
    if (is_unique_ && count_ > range_)
      setup.Fail(InvalidArgument("cannot draw ", count_,
                                 " different classes out of ", range_));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& truth = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectTrueClasses(truth, true_each_));
    for (const int64_t label : truth.flat<int64_t>()) {
      if (label < 0 || label >= range_)
        return InvalidArgument("the true class ", label, " is outside [0, ",
                               range_, ")");
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * drawn,
                            context.AllocateOutput(0, {count_}));
    TROUPE_ASSIGN_OR_RETURN(const int64_t tries,
                            DrawAll(context, drawn->flat<int64_t>()));
    for (const int output : {1, 2}) {
      const Tensor& classes = output == 1 ? truth : *drawn;
      TROUPE_ASSIGN_OR_RETURN(Tensor * expected,
                              context.AllocateOutput(output, classes.shape()));
      for (int64_t i = 0; i < classes.size(); ++i)
        expected->data<float>()[i] =
            ExpectedCount(classes.data<int64_t>()[i], tries);
    }
    return absl::OkStatus();
  }

 protected:
  // `turn` counts the tries of one call.
  virtual int64_t Draw(WordReader& reader, int64_t turn) const = 0;
  virtual double ChanceOf(int64_t label) const = 0;

  const RandomSource source_;
  const int64_t count_;
  const int64_t range_;
  const bool is_unique_;

 private:
  // Gives the number of tries that it took.
  absl::StatusOr<int64_t> DrawAll(const KernelContext& context,
                                  absl::Span<int64_t> drawn) const {
    constexpr uint64_t kBlocksPerClass = 512;
    TROUPE_ASSIGN_OR_RETURN(const Philox start,
                            source_.Reserve(context, count_ * kBlocksPerClass));
    WordReader reader(start);
    absl::flat_hash_map<int64_t, int64_t> seen;
    int64_t tries = 0;
    for (int64_t done = 0; done < count_; ++tries) {
      if (tries % 4096 == 4095) TROUPE_RETURN_IF_ERROR(context.stop().Check());
      if (tries == count_ + std::numeric_limits<int32_t>::max())
        return InvalidArgument("fewer than ", count_,
                               " classes are likely enough to be drawn");
      drawn[done] = Draw(reader, tries);
      if (!is_unique_ || seen.try_emplace(drawn[done], done).second) ++done;
    }
    return tries;
  }

  // With repeats dropped, it is the chance of coming up in any of the tries.
  float ExpectedCount(int64_t label, int64_t tries) const {
    const double chance = ChanceOf(label);
    const auto times = static_cast<double>(tries);
    return static_cast<float>(tries == count_
                                  ? chance * times
                                  : -std::expm1(times * std::log1p(-chance)));
  }

  const int64_t true_each_;
};

class UniformSampler : public CandidateSampler {
 public:
  using CandidateSampler::CandidateSampler;

 private:
  int64_t Draw(WordReader& reader, int64_t /*turn*/) const override {
    return DrawBelow(reader, range_, 2);
  }
  double ChanceOf(int64_t /*label*/) const override {
    return 1 / static_cast<double>(range_);
  }
};

class AllSampler final : public UniformSampler {
 public:
  using UniformSampler::UniformSampler;

 private:
  int64_t Draw(WordReader& /*reader*/, int64_t turn) const override {
    return turn;
  }
};

// Zipf's law, for classes that are sorted by falling frequency.
class LogUniformSampler final : public CandidateSampler {
 public:
  using CandidateSampler::CandidateSampler;

 private:
  int64_t Draw(WordReader& reader, int64_t /*turn*/) const override {
    const double above = std::exp(reader.UnitDouble() * log_range_);
    return static_cast<int64_t>((static_cast<uint64_t>(above) - 1) % range_);
  }
  double ChanceOf(int64_t label) const override {
    return std::log1p(1 / (static_cast<double>(label) + 1)) / log_range_;
  }

  const double log_range_ = std::log1p(static_cast<double>(range_));
};

// A class weighs one more than the times that it has been a true class. Those
// times are kept with the node's stream, as a Fenwick tree: element i - 1 has
// their sum over the (i & -i) classes before class i.
class LearnedSampler final : public CandidateSampler {
 public:
  explicit LearnedSampler(KernelSetup& setup) : CandidateSampler(setup) {
    if (range_ >= kMostWeight)
      setup.Fail(InvalidArgument("range_max must be less than ", kMostWeight));
  }

  absl::Status Compute(KernelContext& context) override {
    return source_.WithCounts([&](Tensor& counts) {
      if (!counts.has_value()) {
        TROUPE_ASSIGN_OR_RETURN(counts,
                                context.Allocate(DType::kInt32, {range_}));
        SetZero(counts);
      }
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(counts, {range_}, "the sampler's restored counts"));
      tree_ = counts.data<uint32_t>();
      total_ = WeightBefore(range_);
      if (total_ > kMostWeight)
        return DataLoss("the sampler's restored counts are damaged");
      TROUPE_RETURN_IF_ERROR(CandidateSampler::Compute(context));
      for (const int64_t label :
           context.input(0).flat<int64_t>().subspan(0, kMostWeight - total_)) {
        for (int64_t i = label + 1; i <= range_; i += i & -i) ++tree_[i - 1];
      }
      return absl::OkStatus();
    });
  }

 private:
  // Counting stops here.
  static constexpr int64_t kMostWeight = std::numeric_limits<int32_t>::max();

  int64_t WeightBefore(int64_t label) const {
    int64_t weight = label;
    for (int64_t i = label; i > 0; i -= i & -i) weight += tree_[i - 1];
    return weight;
  }

  int64_t Draw(WordReader& reader, int64_t /*turn*/) const override {
    int64_t point = DrawBelow(reader, total_, 1);
    int64_t label = 0;
    for (auto span = static_cast<int64_t>(std::bit_floor<uint64_t>(range_));
         span > 0; span /= 2) {
      if (label + span >= range_ || span + tree_[label + span - 1] > point)
        continue;
      label += span;
      point -= span + tree_[label - 1];
    }
    return label;
  }

  double ChanceOf(int64_t label) const override {
    return static_cast<double>(WeightBefore(label + 1) - WeightBefore(label)) /
           static_cast<double>(total_);
  }

  uint32_t* tree_ = nullptr;  // These two hold during a call.
  int64_t total_ = 0;
};

// Has the weights of an attribute or a file, and draws by Walker's aliases.
class FixedSampler final : public CandidateSampler {
 public:
  explicit FixedSampler(KernelSetup& setup)
      : CandidateSampler(setup),
        attrs_(setup.attrs),
        files_(setup.environment.files),
        path_(attrs_.String("vocab_file")) {
    if (path_.empty() == attrs_.Floats("unigrams").empty())
      setup.Fail(InvalidArgument("give either vocab_file or unigrams"));
    if (attrs_.Int("shard") >= attrs_.Int("num_shards"))
      setup.Fail(InvalidArgument("shard must be less than num_shards"));
    if (setup.status.ok() && path_.empty())
      setup.Fail(Prepare(setup.environment.device->allocator(),
                         attrs_.Floats("unigrams")));
  }

  absl::Status Compute(KernelContext& context) override {
    if (!classes_.has_value())
      TROUPE_RETURN_IF_ERROR(
          Annotate(PrepareFromFile(context.device().allocator()), path_));
    return CandidateSampler::Compute(context);
  }

 private:
  struct Class {
    float weight;
    float keeps;  // The chance that a draw of it does not go to its alias.
    int64_t alias;
  };

  // A line's last column is its weight.
  absl::Status PrepareFromFile(Allocator& allocator) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor file, files_->Read(path_));
    TextLines lines({file.raw(), file.bytes()});
    std::vector<float> counts;
    for (int64_t number = 1; number <= lines.count(); ++number) {
      const std::string line = lines.Next();
      if (!line.empty() && !absl::SimpleAtof(line.substr(line.rfind(',') + 1),
                                             &counts.emplace_back()))
        return InvalidArgument("line ", number,
                               " does not end with a comma and a number");
    }
    return Prepare(allocator, counts);
  }

  // The reserved classes come first and weigh nothing. Of all classes, this
  // sampler has every `shards`th.
  absl::Status Prepare(Allocator& allocator, const std::vector<float>& counts) {
    const int64_t reserved =
        std::clamp<int64_t>(attrs_.Int("num_reserved_ids"), 0, INT32_MAX);
    const int64_t shards = attrs_.Int("num_shards");
    const int64_t shard = attrs_.Int("shard");
    const int64_t all = reserved + std::ssize(counts);
    const int64_t own = all > shard ? (all - shard - 1) / shards + 1 : 0;
    if (own != range_ || own > INT32_MAX)
      return InvalidArgument("range_max is ", range_, ", but there are ", own,
                             " weights");
    TROUPE_ASSIGN_OR_RETURN(
        Tensor memory, allocator.Allocate(DType::kUint8, {own, sizeof(Class)}));
    const absl::Span<Class> classes(memory.data<Class>(), own);
    const float distortion = attrs_.Float("distortion");
    int64_t possible = 0;
    total_ = 0;
    for (int64_t i = 0; i < own; ++i) {
      const int64_t word = shard + i * shards - reserved;
      const float weight = word < 0 ? 0 : std::pow(counts[word], distortion);
      if (!(weight >= 0) || std::isinf(weight))
        return InvalidArgument("class ", i, " would have the weight ", weight);
      classes[i] = {weight, 1, i};
      possible += weight > 0 ? 1 : 0;
      total_ += weight;
    }
    if (possible < (is_unique_ ? count_ : 1))
      return InvalidArgument("only ", possible,
                             " classes have any weight, which is too few");
    TROUPE_ASSIGN_OR_RETURN(Tensor shares,
                            allocator.Allocate(DType::kDouble, {own}));
    ChooseAliases(classes, shares.data<double>());
    classes_ = std::move(memory);
    return absl::OkStatus();
  }

  // Each class that is lighter than the mean is filled up from a heavier one.
  void ChooseAliases(absl::Span<Class> classes, double* shares) const {
    std::vector<int64_t> light;
    std::vector<int64_t> heavy;
    for (int64_t i = 0; i < range_; ++i) {
      shares[i] = classes[i].weight * static_cast<float>(range_) / total_;
      (shares[i] < 1 ? light : heavy).push_back(i);
    }
    while (!light.empty() && !heavy.empty()) {
      const int64_t taker = light.back();
      const int64_t giver = heavy.back();
      light.pop_back();
      classes[taker].keeps = static_cast<float>(shares[taker]);
      classes[taker].alias = giver;
      shares[giver] -= 1 - shares[taker];
      if (shares[giver] >= 1) continue;
      heavy.pop_back();
      light.push_back(giver);
    }
  }

  int64_t Draw(WordReader& reader, int64_t /*turn*/) const override {
    const float point = reader.UnitFloat();
    const int64_t label = DrawBelow(reader, range_, 1);
    const Class& drawn = classes_.data<Class>()[label];
    return point < drawn.keeps ? label : drawn.alias;
  }
  double ChanceOf(int64_t label) const override {
    return classes_.data<Class>()[label].weight / total_;
  }

  const Attributes attrs_;
  const FileAccess* const files_;
  const std::string path_;
  Tensor classes_;  // No value until the weights have been read.
  double total_ = 0;
};

// Where a true class was also drawn: its row, its place among the candidates,
// and a weight that takes it out of a softmax.
class AccidentalHits final : public Kernel {
 public:
  explicit AccidentalHits(KernelSetup& setup)
      : true_each_(setup.attrs.Int("num_true")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& truth = context.input(0);
    const Tensor& drawn = context.input(1);
    TROUPE_RETURN_IF_ERROR(ExpectTrueClasses(truth, true_each_));
    TROUPE_RETURN_IF_ERROR(ExpectRank(drawn, 1, "sampled_candidates"));
    absl::flat_hash_map<int64_t, int64_t> last_places;
    for (int64_t i = 0; i < drawn.size(); ++i)
      last_places.try_emplace(drawn.data<int64_t>()[i], i).first->second = i;
    std::vector<int64_t> rows;
    std::vector<int64_t> places;
    for (int64_t i = 0; i < truth.size(); ++i) {
      const auto hit = last_places.find(truth.data<int64_t>()[i]);
      if (hit == last_places.end()) continue;
      rows.push_back(i / true_each_);
      places.push_back(hit->second);
    }
    TROUPE_RETURN_IF_ERROR(SetIntVectorOutput(context, 0, rows));
    TROUPE_RETURN_IF_ERROR(SetIntVectorOutput(context, 1, places));
    TROUPE_ASSIGN_OR_RETURN(Tensor * weights,
                            context.AllocateOutput(2, {std::ssize(rows)}));
    std::fill_n(weights->data<float>(), rows.size(),
                std::numeric_limits<float>::lowest());
    return absl::OkStatus();
  }

 private:
  const int64_t true_each_;
};

}  // namespace

void AddCandidateKernels(KernelRegistry& kernels) {
  kernels.Add("AllCandidateSampler", KernelOf<AllSampler>());
  kernels.Add("ComputeAccidentalHits", KernelOf<AccidentalHits>());
  kernels.Add("FixedUnigramCandidateSampler", KernelOf<FixedSampler>());
  kernels.Add("LogUniformCandidateSampler", KernelOf<LogUniformSampler>());
  kernels.Add("UniformCandidateSampler", KernelOf<UniformSampler>());
  for (const char* op : {"LearnedUnigramCandidateSampler",
                         "ThreadUnsafeUnigramCandidateSampler"})
    kernels.Add(op, KernelOf<LearnedSampler>());
}

}  // namespace troupe
