// The state of random ops, and the ops that read or move it.
#include "runtime/kernels/state/random_source.h"

#include <optional>
#include <random>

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
    const std::lock_guard hold(lock_);
    if (!start_) start_ = start;
    if (!place_) place_ = start_;
  }

  // The stream must have been seeded.
  Philox Reserve(uint64_t blocks) {
    const std::lock_guard hold(lock_);
    return std::exchange(*place_, place_->Skipped(blocks));
  }

  std::optional<Philox> place() {
    const std::lock_guard hold(lock_);
    return place_;
  }

  void MoveTo(Philox place) {
    const std::lock_guard hold(lock_);
    place_ = place;
  }

  void Clear() override {
    const std::lock_guard hold(lock_);
    place_ = start_;
  }

 private:
  SpinLock lock_;  // Guards the members below.
  std::optional<Philox> start_;
  std::optional<Philox> place_;
};

namespace {

enum Algorithm { kPhilox = 1, kThreefry = 2, kAutomatic = 3 };

// TensorFlow's containers cannot start with an underscore.
constexpr char kStreamContainer[] = "_random_streams";

std::shared_ptr<RandomStream> FindStream(KernelSetup& setup,
                                         const std::string& node) {
  auto stream = setup.environment.resources->FindOrCreate<RandomStream>(
      kStreamContainer, node);
  setup.Fail(stream.status());
  return stream.value_or(nullptr);
}

Philox StartFromAttributes(const Attributes& attrs) {
  uint64_t seeds[] = {static_cast<uint64_t>(attrs.Int("seed")),
                      static_cast<uint64_t>(attrs.Int("seed2"))};
  if (seeds[0] == 0 && seeds[1] == 0) {
    std::random_device entropy;
    for (uint64_t& seed : seeds) seed = uint64_t{entropy()} << 32 | entropy();
  }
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

// Advances a tf.random.Generator, whose variable holds the counter and then the
// key. The output, if there is one, is the state before.
absl::Status SkipGenerator(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectPhilox(context.input(1)));
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "delta"));
  TROUPE_ASSIGN_OR_RETURN(Variable * variable,
                          Follow<Variable>(context.input(0)));
  const std::lock_guard hold(*variable);
  TROUPE_ASSIGN_OR_RETURN(
      Tensor * state,
      variable->Writable(DType::kInt64, context.device().allocator()));
  TROUPE_RETURN_IF_ERROR(
      ExpectVectorOfAtLeast(*state, 3, "a generator's state"));
  uint64_t* words = state->data<uint64_t>();
  if (context.num_outputs() > 0)
    TROUPE_RETURN_IF_ERROR(SetWordsOutput(context, 0, {words, 3}));
  const Philox next = Philox::FromParts(words[2], words[0], words[1])
                          .Skipped(context.input(2).scalar<uint64_t>() *
                                   Philox::kBlocksPerSample);
  words[0] = next.counter_low();
  words[1] = next.counter_high();
  return absl::OkStatus();
}

// A state is {key, low counter, high counter}. An empty one stands for a stream
// that has not been seeded, so setting it goes back to the node's seeds.
class RandomState final : public Kernel {
 public:
  explicit RandomState(KernelSetup& setup)
      : stream_(FindStream(setup, setup.attrs.String("stream"))) {}

  absl::Status Compute(KernelContext& context) override {
    return context.num_inputs() == 0 ? Get(context) : Set(context.input(0));
  }

 private:
  absl::Status Get(KernelContext& context) {
    const std::optional<Philox> place = stream_->place();
    if (!place) return SetWordsOutput(context, 0, {});
    return SetWordsOutput(
        context, 0, {place->key, place->counter_low(), place->counter_high()});
  }

  absl::Status Set(const Tensor& state) {
    if (state.size() == 0) {
      stream_->Clear();
      return absl::OkStatus();
    }
    TROUPE_RETURN_IF_ERROR(ExpectShape(state, {3}, "a random stream's state"));
    const uint64_t* words = state.data<uint64_t>();
    stream_->MoveTo(Philox::FromParts(words[0], words[1], words[2]));
    return absl::OkStatus();
  }

  const std::shared_ptr<RandomStream> stream_;
};

}  // namespace

RandomSource::RandomSource(KernelSetup& setup, Kind kind, int first_input)
    : kind_(kind), first_input_(first_input) {
  if (kind != Kind::kStateful) return;
  stream_ = FindStream(setup, setup.name);
  if (stream_ != nullptr) stream_->Seed(StartFromAttributes(setup.attrs));
}

absl::StatusOr<Philox> RandomSource::Reserve(const KernelContext& context,
                                             uint64_t blocks) const {
  if (kind_ == Kind::kStateful) return stream_->Reserve(blocks);
  if (kind_ == Kind::kSeed) return StartFromSeed(context.input(first_input_));
  const Tensor& key = context.input(first_input_);
  const Tensor& counter = context.input(first_input_ + 1);
  TROUPE_RETURN_IF_ERROR(ExpectPhilox(context.input(first_input_ + 2)));
  TROUPE_RETURN_IF_ERROR(ExpectShape(key, {1}, "key"));
  TROUPE_RETURN_IF_ERROR(ExpectVectorOfAtLeast(counter, 2, "counter"));
  return Philox::FromParts(key.scalar<uint64_t>(), counter.data<uint64_t>()[0],
                           counter.data<uint64_t>()[1]);
}

void AddRandomStateKernels(KernelRegistry& kernels) {
  kernels.Add("StatelessRandomGetKeyCounter", GetKeyCounter);
  kernels.Add("StatelessRandomGetKeyCounterAlg", GetKeyCounter);
  kernels.Add("StatelessRandomGetAlg", GetAlgorithm);
  kernels.Add("RngSkip", SkipGenerator);
  kernels.Add("RngReadAndSkip", SkipGenerator);
  kernels.Add("_GetRandomState", KernelOf<RandomState>());
  kernels.Add("_SetRandomState", KernelOf<RandomState>());
}

}  // namespace troupe
