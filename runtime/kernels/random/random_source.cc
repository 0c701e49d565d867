// The state of random ops, and the ops that derive or advance it.
#include "runtime/kernels/random/random_source.h"

#include <cstring>
#include <map>
#include <optional>
#include <random>

#include "runtime/graph/plan_attrs.h"
#include "runtime/io/crc32c.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/state/state_kernels.h"
#include "runtime/kernels/state/variable.h"

namespace troupe {

// A stateful random node's place in its stream, shared by all its callables.
class RandomStream final : public Resource {
 public:
  using Resource::Resource;

  // Only the first seeds count, and a place that was set before them wins.
  void Seed(Philox start) {
    const LockGuard hold(lock_);
    if (!start_) start_ = start;
    if (!place_) GoToStart();
  }

  // The stream must have been seeded.
  Philox Reserve(uint64_t blocks) {
    const LockGuard hold(lock_);
    return std::exchange(*place_, place_->Skipped(blocks));
  }

  void GiveBack(Philox start, uint64_t blocks) {
    const LockGuard hold(lock_);
    if (place_->key == start.key && place_->counter == start.counter + blocks)
      place_ = start;
  }

  std::optional<Philox> place() {
    const LockGuard hold(lock_);
    return place_;
  }

  void MoveTo(Philox place) {
    const LockGuard hold(lock_);
    place_ = place;
  }

  void Restart(uint64_t turn) {
    {
      const LockGuard hold(counts_mutex);
      counts.Reset();
    }
    const LockGuard hold(lock_);
    turn_ = turn;
    GoToStart();
  }

  void Clear() override { Restart(0); }

  // A zero byte and the counts, or nothing if there are none.
  std::string SaveCounts() {
    const LockGuard hold(counts_mutex);
    if (!counts.has_value()) return "";
    return std::string(1, '\0').append(counts.raw(), counts.bytes());
  }

  absl::Status RestoreCounts(absl::string_view bytes) {
    const LockGuard hold(counts_mutex);
    TROUPE_ASSIGN_OR_RETURN(
        counts, Tensor::Allocate(DType::kInt32, {std::ssize(bytes) / 4}));
    std::copy_n(bytes.data(), counts.bytes(), counts.raw());
    return absl::OkStatus();
  }

  Mutex counts_mutex;
  Tensor counts ABSL_GUARDED_BY(counts_mutex);

 private:
  void GoToStart() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    place_ = start_;
    // The odd factor keeps a turn's keys far from those of other seeds.
    if (place_) place_->key += turn_ * 0xd1b54a32d192ed03U;
  }

  SpinLock lock_;
  uint64_t turn_ ABSL_GUARDED_BY(lock_) = 0;
  std::optional<Philox> start_ ABSL_GUARDED_BY(lock_);
  std::optional<Philox> place_ ABSL_GUARDED_BY(lock_);
};

namespace {

enum Algorithm { kPhilox = 1, kThreefry = 2, kAutomatic = 3 };

// A session's streams on one device, by the names of their nodes.
class RandomStreams final : public Resource {
 public:
  using Resource::Resource;

  static absl::StatusOr<std::shared_ptr<RandomStreams>> In(
      ResourceStore& resources) {
    // TensorFlow's containers cannot start with an underscore.
    return resources.FindOrCreate<RandomStreams>("_random", "streams");
  }

  std::shared_ptr<RandomStream> Find(const std::string& node) {
    const LockGuard hold(mutex_);
    std::shared_ptr<RandomStream>& stream = streams_[node];
    if (stream == nullptr) {
      stream = std::make_shared<RandomStream>(node);
      stream->Restart(turn_);
    }
    return stream;
  }

  // For each stream that has been seeded: its key, its counter, its name and
  // any counts.
  std::vector<std::string> Save(const std::string& only) {
    const LockGuard hold(mutex_);
    std::vector<std::string> saved;
    for (const auto& [node, stream] : streams_) {
      if (!only.empty() && node != only) continue;
      if (const std::optional<Philox> place = stream->place())
        saved.push_back(absl::StrCat(BytesOfValue(place->key),
                                     BytesOfValue(place->counter), node,
                                     stream->SaveCounts()));
    }
    return saved;
  }

  absl::Status Restore(absl::Span<const std::string> saved,
                       const std::string& only) {
    uint64_t words[3];
    for (const std::string& entry : saved) {
      if (entry.size() < sizeof(words))
        return InvalidArgument("a random stream's state is cut short");
    }
    only.empty() ? Clear() : Find(only)->Clear();
    for (const std::string& entry : saved) {
      std::memcpy(words, entry.data(), sizeof(words));
      const absl::string_view rest =
          absl::string_view(entry).substr(sizeof(words));
      const std::string name(rest.substr(0, rest.find('\0')));
      if (name.empty()) {
        Restart(words[0]);
        continue;
      }
      Find(name)->MoveTo(Philox::FromParts(words[0], words[1], words[2]));
      if (rest.size() > name.size())
        TROUPE_RETURN_IF_ERROR(
            Find(name)->RestoreCounts(rest.substr(name.size() + 1)));
    }
    return absl::OkStatus();
  }

  void Clear() override { Restart(0); }

 private:
  void Restart(uint64_t turn) {
    const LockGuard hold(mutex_);
    turn_ = turn;
    for (const auto& [node, stream] : streams_) stream->Restart(turn);
  }

  Mutex mutex_;
  uint64_t turn_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::string, std::shared_ptr<RandomStream>> streams_
      ABSL_GUARDED_BY(mutex_);
};

Philox StartFromAttributes(const Attributes& attrs, const std::string& node) {
  uint64_t seeds[] = {static_cast<uint64_t>(attrs.Int("seed")),
                      static_cast<uint64_t>(attrs.Int("seed2"))};
  if (seeds[0] == 0 && seeds[1] == 0) {
    std::random_device entropy;
    for (uint64_t& seed : seeds) seed = uint64_t{entropy()} << 32 | entropy();
  }
  if (attrs.Bool("_seed_by_name"))
    seeds[1] ^= uint64_t{Crc32c().Add(node).Masked()} << 32;
  return Philox::FromParts(seeds[0], 0, seeds[1]);
}

absl::StatusOr<Philox> StartFromSeed(const Tensor& seed) {
  TROUPE_RETURN_IF_ERROR(ExpectShape(seed, {2}, "seed"));
  TROUPE_ASSIGN_OR_RETURN(const Shape seeds, ReadInts(seed, "seed"));
  return Philox::FromScrambledSeeds(seeds[0], seeds[1]);
}

absl::Status ExpectPhilox(const Tensor& tensor) {
  TROUPE_ASSIGN_OR_RETURN(const int64_t algorithm,
                          ReadInt(tensor, "the algorithm"));
  if (algorithm == kPhilox || algorithm == kAutomatic) return absl::OkStatus();
  if (algorithm == kThreefry)
    return Unimplemented("the ThreeFry algorithm is not supported; use Philox");
  return InvalidArgument("there is no random algorithm numbered ", algorithm);
}

absl::Status ExpectVectorOfAtLeast(const Tensor& tensor, int size,
                                   absl::string_view what) {
  if (tensor.rank() == 1 && tensor.size() >= size) return absl::OkStatus();
  return InvalidArgument(what, " must be a vector of ", size,
                         " or more numbers, but has shape ", tensor.shape());
}

absl::Status SetWordsOutput(KernelContext& context, int index,
                            absl::Span<const uint64_t> words) {
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(index, {std::ssize(words)}));
  std::copy(words.begin(), words.end(), output->data<uint64_t>());
  return absl::OkStatus();
}

absl::Status GetKeyCounter(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Philox start, StartFromSeed(context.input(0)));
  TROUPE_RETURN_IF_ERROR(SetWordsOutput(context, 0, {start.key}));
  TROUPE_RETURN_IF_ERROR(
      SetWordsOutput(context, 1, {start.counter_low(), start.counter_high()}));
  return context.num_outputs() > 2
             ? context.SetScalarOutput<int32_t>(2, kPhilox)
             : absl::OkStatus();
}

absl::Status GetAlgorithm(KernelContext& context) {
  return context.SetScalarOutput<int32_t>(0, kPhilox);
}

// Advances the tf.random.Generator of input 0, whose variable holds the counter
// and then the key. Gives its place before. For an op with no input for the
// algorithm, the variable starts with that.
absl::StatusOr<Philox> AdvanceGenerator(const KernelContext& context,
                                        uint64_t blocks) {
  const int lead = context.num_inputs() > 2 ? 0 : 1;
  if (lead == 0) TROUPE_RETURN_IF_ERROR(ExpectPhilox(context.input(1)));
  TROUPE_ASSIGN_OR_RETURN(Variable * variable,
                          Follow<Variable>(context.input(0)));
  const LockGuard hold(*variable);
  TROUPE_ASSIGN_OR_RETURN(
      Tensor * state,
      variable->Writable(DType::kInt64, context.device().allocator()));
  TROUPE_RETURN_IF_ERROR(
      ExpectVectorOfAtLeast(*state, lead + 3, "a generator's state"));
  if (lead > 0)
    TROUPE_RETURN_IF_ERROR(
        ExpectPhilox(Tensor::Scalar(*state->data<int64_t>())));
  uint64_t* words = state->data<uint64_t>() + lead;
  const Philox start = Philox::FromParts(words[2], words[0], words[1]);
  words[0] = start.Skipped(blocks).counter_low();
  words[1] = start.Skipped(blocks).counter_high();
  return start;
}

// The output, if there is one, is the state before.
absl::Status SkipGenerator(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "delta"));
  TROUPE_ASSIGN_OR_RETURN(
      const Philox start,
      AdvanceGenerator(context, context.input(2).scalar<uint64_t>() *
                                    Philox::kBlocksPerSample));
  if (context.num_outputs() == 0) return absl::OkStatus();
  return SetWordsOutput(context, 0,
                        {start.counter_low(), start.counter_high(), start.key});
}

class ChosenStreams final : public MovableState {
 public:
  ChosenStreams(std::shared_ptr<RandomStreams> streams, std::string only)
      : streams_(std::move(streams)), only_(std::move(only)) {}

  std::vector<Tensor> Capture() override {
    return {Tensor::Vector(streams_->Save(only_))};
  }

  absl::Status Install(std::vector<Tensor> parts,
                       Allocator& /*allocator*/) override {
    if (parts.size() != 1 || parts[0].dtype() != DType::kString)
      return InvalidArgument("random streams are kept as one list of strings");
    return streams_->Restore(parts[0].flat<std::string>(), only_);
  }

 private:
  const std::shared_ptr<RandomStreams> streams_;
  const std::string only_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<MovableState>> OpenRandomStreams(
    ResourceStore& resources, const std::string& only) {
  TROUPE_ASSIGN_OR_RETURN(auto streams, RandomStreams::In(resources));
  return std::make_shared<ChosenStreams>(std::move(streams), only);
}

std::string TurnOfRandomStreams(uint64_t turn) {
  const uint64_t words[] = {turn, 0, 0};  // An entry without a name.
  return std::string(BytesOfValue(words));
}

RandomSource::RandomSource(KernelSetup& setup, Kind kind, int first_input)
    : kind_(kind), first_input_(first_input) {
  if (kind != Kind::kStateful) return;
  const auto streams = RandomStreams::In(*setup.environment.resources);
  setup.Fail(streams.status());
  if (!streams.ok()) return;
  const std::string name = setup.attrs.Find(kStreamAttr) != nullptr
                               ? setup.attrs.String(kStreamAttr)
                               : setup.name;
  stream_ = (*streams)->Find(name);
  stream_->Seed(StartFromAttributes(setup.attrs, name));
}

absl::StatusOr<Philox> RandomSource::Reserve(const KernelContext& context,
                                             uint64_t blocks) const {
  if (kind_ == Kind::kStateful) return stream_->Reserve(blocks);
  if (kind_ == Kind::kGenerator) return AdvanceGenerator(context, blocks);
  if (kind_ == Kind::kSeed) return StartFromSeed(context.input(first_input_));
  const Tensor& key = context.input(first_input_);
  const Tensor& counter = context.input(first_input_ + 1);
  TROUPE_RETURN_IF_ERROR(ExpectPhilox(context.input(first_input_ + 2)));
  TROUPE_RETURN_IF_ERROR(ExpectShape(key, {1}, "key"));
  TROUPE_RETURN_IF_ERROR(ExpectVectorOfAtLeast(counter, 2, "counter"));
  return Philox::FromParts(key.scalar<uint64_t>(), counter.data<uint64_t>()[0],
                           counter.data<uint64_t>()[1]);
}

void RandomSource::GiveBack(Philox start, uint64_t blocks) const {
  stream_->GiveBack(start, blocks);
}

absl::Status RandomSource::WithCounts(
    absl::FunctionRef<absl::Status(Tensor&)> use) const {
  const LockGuard hold(stream_->counts_mutex);
  return use(stream_->counts);
}

void AddRandomStateKernels(KernelRegistry& kernels) {
  kernels.Add("StatelessRandomGetKeyCounter", GetKeyCounter);
  kernels.Add("StatelessRandomGetKeyCounterAlg", GetKeyCounter);
  kernels.Add("StatelessRandomGetAlg", GetAlgorithm);
  kernels.Add("RngSkip", SkipGenerator);
  kernels.Add("RngReadAndSkip", SkipGenerator);
}

}  // namespace troupe
