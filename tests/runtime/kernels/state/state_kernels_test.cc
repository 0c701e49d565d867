// What recordings of TensorFlow cannot show: which buffers are shared, what
// threads see, and the ops that only Troupe has.
#include "runtime/kernels/state/state_kernels.h"

#include <gtest/gtest.h>

#include <thread>

#include "runtime/core/variant.h"
#include "runtime/kernels/random/philox.h"
#include "runtime/kernels/random/random_source.h"
#include "runtime/kernels/state/lookup_table.h"
#include "runtime/kernels/state/variable.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using Sharing = Variable::Sharing;

class StateKernelsTest : public testing::Test {
 protected:
  StateKernelsTest() { AddStateKernels(kernels_); }

  // Makes a node called "node" and runs it once, as the inputs' last use.
  template <typename... Inputs>
  absl::StatusOr<Tensor> Run(const std::string& op, DType output_type,
                             Inputs... given) {
    std::vector<Tensor> inputs;
    (inputs.push_back(std::move(given)), ...);
    return RunOn(op, output_type, inputs);
  }

  absl::StatusOr<Tensor> RunOn(const std::string& op, DType output_type,
                               std::vector<Tensor>& inputs) {
    KernelSetup setup = {.name = "node",
                         .op = op,
                         .attrs = attrs_,
                         .environment = {&device_, resources_.get()}};
    std::vector<KernelContext::Input> slots;
    for (Tensor& input : inputs) {
      setup.input_types.push_back(input.dtype());
      slots.push_back({&input, true});
    }
    if (output_type != kNoOutput) setup.output_types = {output_type};
    TROUPE_ASSIGN_OR_RETURN(const auto kernel, kernels_.Create(setup));
    Tensor output;
    const StopSignal stop;
    KernelContext context(slots, {&output, setup.output_types.size()},
                          &output_type, device_, stop);
    TROUPE_RETURN_IF_ERROR(kernel->Compute(context));
    return output;
  }

  Tensor NewVariable(Sharing sharing, Tensor value) {
    auto variable = std::make_shared<Variable>("weights", sharing);
    EXPECT_OK(variable->Assign(std::move(value), false, device_.allocator()));
    return Tensor::Scalar<ResourcePtr>(variable);
  }

  Tensor Read(const Tensor& handle) {
    return Run("ReadVariableOp", DType::kFloat, handle).value();
  }

  std::vector<float> Draw() {
    return Values<float>(
        Run("RandomUniform", DType::kFloat, Tensor::Vector<int32_t>({4}))
            .value());
  }

  static constexpr DType kNoOutput = DType::kInvalid;
  KernelRegistry kernels_;
  CpuDevice device_{kernels_, {.threads = 2}};
  std::unique_ptr<ResourceStore> resources_ = std::make_unique<ResourceStore>();
  Attributes attrs_;
};

TEST_F(StateKernelsTest, ResourceVariableCopiesOnlyWhileItIsRead) {
  const Tensor handle =
      NewVariable(Sharing::kCopyOnWrite, Tensor::Scalar(1.0F));
  const char* const buffer = Read(handle).raw();
  ASSERT_OK(
      Run("AssignAddVariableOp", kNoOutput, handle, Tensor::Scalar(1.0F)));
  const Tensor snapshot = Read(handle);
  EXPECT_EQ(snapshot.raw(), buffer);
  ASSERT_OK(
      Run("AssignAddVariableOp", kNoOutput, handle, Tensor::Scalar(1.0F)));
  EXPECT_EQ(snapshot.scalar<float>(), 2);
  EXPECT_EQ(Read(handle).scalar<float>(), 3);
}

TEST_F(StateKernelsTest, ReadOfReferenceSeesLaterAssignButAStoredCopyDoesNot) {
  const Tensor initial = Tensor::Scalar(1.0F);
  const Tensor reference = NewVariable(Sharing::kAliased, initial);
  const Tensor read = Read(reference);
  const Tensor resource = NewVariable(Sharing::kCopyOnWrite, read);
  ASSERT_OK(Run("Assign", DType::kResource, reference, Tensor::Scalar(2.0F)));
  EXPECT_EQ(read.scalar<float>(), 2);
  EXPECT_EQ(initial.scalar<float>(), 1);
  EXPECT_EQ(Read(resource).scalar<float>(), 1);
}

TEST_F(StateKernelsTest, UnusableHandlesAreErrors) {
  const Tensor unset = Tensor::Scalar<ResourcePtr>(
      std::make_shared<Variable>("weights", Sharing::kAliased));
  EXPECT_TRUE(FailsWith(Run("_ReadRef", DType::kFloat, unset),
                        absl::StatusCode::kFailedPrecondition, "weights"));
  for (const Tensor& handle : {Tensor::Scalar<ResourcePtr>(nullptr),
                               Tensor::Vector<ResourcePtr>({})}) {
    EXPECT_TRUE(FailsWith(Run("ReadVariableOp", DType::kFloat, handle),
                          absl::StatusCode::kInvalidArgument, "empty handle"));
  }
  EXPECT_TRUE(FailsWith(Run("LookupTableSizeV2", DType::kInt64, unset),
                        absl::StatusCode::kInvalidArgument,
                        "not a lookup table"));
  EXPECT_TRUE(
      FailsWith(Run("ReadVariableOp", DType::kInt32,
                    NewVariable(Sharing::kCopyOnWrite, Tensor::Scalar(1.0F))),
                absl::StatusCode::kInvalidArgument, "holds float32"));
}

TEST_F(StateKernelsTest, UpdatesThatNameVariablesInAnyOrderAllFinish) {
  attrs_.Set("T", AttrValue::Type(DType::kFloat));
  const Tensor first = NewVariable(Sharing::kCopyOnWrite, Tensor::Scalar(0.0F));
  const Tensor second =
      NewVariable(Sharing::kCopyOnWrite, Tensor::Scalar(0.0F));
  // With these scalars each call adds one to its slot and leaves the rest.
  const auto count_in = [&](const Tensor& slot, const Tensor& other) {
    for (int i = 0; i < 500; ++i) {
      EXPECT_OK(Run("ResourceApplyMomentum", kNoOutput, other, slot,
                    Tensor::Scalar(0.0F), Tensor::Scalar(1.0F),
                    Tensor::Scalar(1.0F)));
    }
  };
  std::thread rival(count_in, first, second);
  count_in(second, first);
  count_in(first, first);
  rival.join();
  EXPECT_EQ(Read(first).scalar<float>(), 1000);
  EXPECT_EQ(Read(second).scalar<float>(), 500);
}

TEST_F(StateKernelsTest, ListIsChangedInPlaceOnlyByItsSoleOwner) {
  Tensor list = Tensor::Scalar(
      std::make_shared<Variant>(Variant{.element_dtype = DType::kFloat}));
  const Variant* const original = list.scalar<VariantPtr>().get();
  ASSERT_OK_AND_ASSIGN(list, Run("TensorListPushBack", DType::kVariant,
                                 std::move(list), Tensor::Scalar(1.0F)));
  EXPECT_EQ(list.scalar<VariantPtr>().get(), original);
  ASSERT_OK_AND_ASSIGN(
      const Tensor longer,
      Run("TensorListPushBack", DType::kVariant, list, Tensor::Scalar(2.0F)));
  EXPECT_EQ(original->items.size(), 1U);
  EXPECT_EQ(longer.scalar<VariantPtr>()->items.size(), 2U);
}

TEST_F(StateKernelsTest, HugeListIsRefused) {
  EXPECT_TRUE(FailsWith(Run("TensorListReserve", DType::kVariant,
                            Tensor::Scalar(-1), Tensor::Scalar(2'000'000'000)),
                        absl::StatusCode::kResourceExhausted, "limit"));
}

TEST_F(StateKernelsTest, ATableIsCapturedWithoutACopyAndThenCopiesOnWrite) {
  using Ints = std::vector<int32_t>;
  const auto table = std::make_shared<LookupTable>(
      "table", LookupTable::Options{DType::kInt32, DType::kInt32, {}, true});
  const Tensor handle = Tensor::Scalar<ResourcePtr>(table);
  ASSERT_OK(table->Install(
      {Tensor::Vector(Ints{1, 2, 1}), Tensor::Vector(Ints{10, 20, 30})},
      device_.allocator()));
  const std::vector<Tensor> first = table->Capture();
  EXPECT_EQ(table->Capture()[1].raw(), first[1].raw());
  ASSERT_OK(Run("LookupTableInsertV2", kNoOutput, handle, Tensor::Scalar(2),
                Tensor::Scalar(21)));
  const std::vector<Tensor> second = table->Capture();
  ASSERT_OK(Run("LookupTableRemoveV2", kNoOutput, handle, Tensor::Scalar(1)));
  EXPECT_EQ(Values<int32_t>(first[1]), (Ints{30, 20}));
  EXPECT_EQ(Values<int32_t>(second[1]), (Ints{30, 21}));
  EXPECT_EQ(Values<int32_t>(table->Capture()[1]), Ints{21});

  table->Vacate(0);
  EXPECT_TRUE(FailsWith(Run("LookupTableFindV2", DType::kInt32, handle,
                            Tensor::Scalar(2), Tensor::Scalar(0)),
                        absl::StatusCode::kFailedPrecondition, "restored"));
  ASSERT_OK(table->Install(first, device_.allocator()));
  EXPECT_EQ(table->size().value(), 2);
}

TEST_F(StateKernelsTest, SavedRandomStateWinsOverSeedsInANewSession) {
  const auto streams = [&] {
    return OpenRandomStreams(*resources_, "").value();
  };
  EXPECT_EQ(streams()->Capture()[0].size(), 0);
  const std::vector<float> first = Draw();
  const std::vector<Tensor> state = streams()->Capture();
  const std::vector<float> second = Draw();
  EXPECT_NE(first, second);
  ASSERT_OK(streams()->Install({Tensor::Vector<std::string>({})},
                               device_.allocator()));
  EXPECT_EQ(Draw(), first);

  resources_ = std::make_unique<ResourceStore>();
  ASSERT_OK(streams()->Install(state, device_.allocator()));
  EXPECT_EQ(Draw(), second);
}

TEST_F(StateKernelsTest, SamplesMadeByThreadsFollowTheStream) {
  constexpr int kCount = 100'001;
  const Philox start = Philox::FromParts(7, 0xfffffff0, 0);
  ASSERT_OK_AND_ASSIGN(const Tensor samples,
                       Run("StatelessRandomUniformFullIntV2", DType::kUint32,
                           Tensor::Vector<int32_t>({kCount}),
                           Tensor::Vector<uint64_t>({start.key}),
                           Tensor::Vector<uint64_t>({start.counter_low(), 0}),
                           Tensor::Scalar(1)));
  WordReader reader(start);
  std::vector<uint32_t> expected(kCount);
  for (uint32_t& word : expected) word = reader.Word();
  EXPECT_EQ(Values<uint32_t>(samples), expected);
}

}  // namespace
}  // namespace troupe
