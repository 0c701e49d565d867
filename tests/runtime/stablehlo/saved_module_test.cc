// What SpecializeSavedModule accepts and refuses. The values that its modules
// compute are checked by replaying the cases in tests/fixtures/jax.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "runtime/device/files/file_range.h"
#include "runtime/stablehlo/saved/specialize.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

class SavedModule : public testing::Test {
 protected:
  using Code = absl::StatusCode;
  using Result = absl::StatusOr<SpecializedModule>;

  // Makes the node that holds one of the files that modules.py writes.
  void Load(absl::string_view name,
            std::vector<std::string> platforms = {"CPU"}) {
    const Tensor file =
        ReadWholeFile(
            absl::StrCat("tests/fixtures/jax/modules/", name, ".mlirbc"))
            .value();
    attrs_ = {};
    SetBytes({file.raw(), file.bytes()});
    attrs_.Set("version", AttrValue::Int(9));
    attrs_.Set("platforms", AttrValue::Strings(std::move(platforms)));
    attrs_.Set("Tout", AttrValue::Types({DType::kFloat}));
  }

  void SetBytes(std::string bytes) {
    attrs_.Set("module", AttrValue::String(std::move(bytes)));
  }

  static TensorType Floats(Shape shape) {
    return {DType::kFloat, std::move(shape)};
  }

  Result ForArgs(const std::vector<TensorType>& args) const {
    return SpecializeSavedModule(attrs_, args, "cpu");
  }

  Result ForRows(int64_t rows, absl::string_view platform = "cpu") const {
    return SpecializeSavedModule(attrs_, {Floats({rows, 3})}, platform);
  }

  static auto Has(const char* text) { return testing::HasSubstr(text); }

  Attributes attrs_;
};

TEST_F(SavedModule, LeavesNothingDynamic) {
  Load("many_ops");
  for (const int64_t rows : {1, 4, 1001}) {
    ASSERT_OK_AND_ASSIGN(const SpecializedModule module, ForRows(rows));
    const int64_t size =
        6 * ((rows + 3) / 4) + 5 * rows + (rows + 2) * (rows + 2);
    EXPECT_EQ(module.results, std::vector{Floats({size})});
    for (const char* left : {"?", "get_dimension_size", "call_v1"})
      EXPECT_THAT(module.text, Not(Has(left)));
  }
}

TEST_F(SavedModule, ReadsEveryVersionOfTheBytecodeAlike) {
  Load("doubled_0.15.0");
  ASSERT_OK_AND_ASSIGN(const SpecializedModule newest, ForRows(5));
  EXPECT_EQ(newest.results, std::vector{Floats({10, 3})});
  for (const char* version : {"0.9.0", "0.10.0", "0.12.0", "0.14.0"}) {
    Load(absl::StrCat("doubled_", version));
    ASSERT_OK_AND_ASSIGN(const SpecializedModule older, ForRows(5));
    EXPECT_EQ(older.text, newest.text) << version;
  }
}

TEST_F(SavedModule, RefusesArgumentsThatDoNotFit) {
  Load("many_ops");
  EXPECT_TRUE(FailsWith(ForArgs({}), Code::kInvalidArgument,
                        "takes 1 arguments, but is given 0"));
  for (const TensorType& arg :
       {Floats({2, 4}), Floats({3}), TensorType{DType::kInt32, {2, 3}},
        TensorType{DType::kString, {2, 3}}}) {
    EXPECT_TRUE(FailsWith(ForArgs({arg}), Code::kInvalidArgument,
                          "argument 0 of the module must be float32[?,3]"));
  }
}

TEST_F(SavedModule, RefusesResultsThatDoNotFitTheNode) {
  Load("donated");
  attrs_.Set("Tout", AttrValue::Types({DType::kDouble}));
  EXPECT_TRUE(FailsWith(ForRows(2), Code::kInvalidArgument, "result 0"));
  attrs_.Set("Tout", AttrValue::Types({}));
  EXPECT_TRUE(FailsWith(ForRows(2), Code::kInvalidArgument, "has 1 results"));
}

TEST_F(SavedModule, GivesTheMessageOfAFailedAssertion) {
  Load("even_rows");
  ASSERT_OK_AND_ASSIGN(const SpecializedModule module, ForRows(6));
  EXPECT_EQ(module.results, std::vector{Floats({3, 6})});
  EXPECT_TRUE(FailsWith(ForRows(5), Code::kInvalidArgument,
                        "Division had remainder 1"));
  EXPECT_TRUE(FailsWith(ForRows(0), Code::kInvalidArgument,
                        "Expected value >= 1 for dimension variable 'b'"));
  attrs_.Set("disabled_checks", AttrValue::Strings({"shape_assertions"}));
  EXPECT_OK(ForRows(0));
}

TEST_F(SavedModule, KeepsOnlyThePlatformsOwnCode) {
  Load("by_platform", {"CPU", "CUDA"});
  EXPECT_THAT(ForRows(2, "cpu").value().text,
              AllOf(Has("vhlo.sine"), Not(Has("vhlo.cosine"))));
  EXPECT_THAT(ForRows(2, "cuda").value().text,
              AllOf(Has("vhlo.cosine"), Not(Has("vhlo.sine"))));
}

TEST_F(SavedModule, RunsOnAnotherPlatformIfItIsPortable) {
  Load("many_ops");
  EXPECT_EQ(ForRows(2, "cuda").value().text, ForRows(2, "cpu").value().text);
  Load("lapack_or_portable", {"CPU", "TPU"});
  EXPECT_THAT(ForRows(2, "cuda").value().text, Has("vhlo.cholesky"));
}

TEST_F(SavedModule, NamesAKernelThatOnlyJaxHas) {
  Load("lapack");
  for (const char* mention :
       {"lapack_spotrf", "native_serialization_platforms"})
    EXPECT_TRUE(FailsWith(ForRows(2), Code::kUnimplemented, mention));
  EXPECT_TRUE(FailsWith(ForRows(2, "cuda"), Code::kUnimplemented,
                        "saved for CPU and cannot run on cuda"));
}

TEST_F(SavedModule, DoesNotDonateArguments) {
  Load("donated");
  ASSERT_THAT(attrs_.String("module"), Has("tf.aliasing_output"));
  EXPECT_THAT(ForRows(2).value().text, Not(Has("alias")));
}

TEST_F(SavedModule, KeepsTokensInside) {
  Load("tokens");
  ASSERT_OK_AND_ASSIGN(const SpecializedModule module, ForRows(2));
  EXPECT_EQ(module.results, std::vector{Floats({2, 3})});
  EXPECT_THAT(module.text.substr(module.text.find("function_type")),
              Not(Has("token")));
}

TEST_F(SavedModule, NamesWhatItDoesNotSupport) {
  Load("collective");
  EXPECT_TRUE(
      FailsWith(ForRows(2), Code::kUnimplemented, "collective_permute"));
  Load("shape_from_data");
  EXPECT_TRUE(FailsWith(ForRows(2), Code::kUnimplemented, "dynamic_reshape"));

  Load("many_ops");
  attrs_.Set("function_list", AttrValue::Function({"callback"}));
  EXPECT_TRUE(FailsWith(ForRows(2), Code::kUnimplemented, "call_tf"));
  Load("many_ops");
  attrs_.Set("dim_args_spec", AttrValue::Strings({"0.0"}));
  EXPECT_TRUE(FailsWith(ForRows(2), Code::kUnimplemented, "dim_args_spec"));
  Load("many_ops");
  attrs_.Set("version", AttrValue::Int(11));
  EXPECT_TRUE(FailsWith(ForRows(2), Code::kUnimplemented, "version 11"));
}

TEST_F(SavedModule, BoundsCalls) {
  Load("recursive");
  EXPECT_TRUE(FailsWith(ForRows(2), Code::kInvalidArgument, "calls itself"));
  Load("deep_calls");
  EXPECT_TRUE(FailsWith(ForRows(2), Code::kResourceExhausted, "deep"));
  Load("doubling_calls");
  EXPECT_TRUE(FailsWith(ForRows(2), Code::kResourceExhausted, "too many ops"));
}

TEST_F(SavedModule, RefusesEveryTruncation) {
  for (const char* name : {"doubled_0.9.0", "doubled_0.15.0"}) {
    Load(name);
    const std::string whole = attrs_.String("module");
    for (size_t size = 0; size < whole.size(); ++size) {
      SetBytes(whole.substr(0, size));
      ASSERT_TRUE(FailsWith(ForRows(2), Code::kInvalidArgument, "malformed"))
          << name << " cut to " << size;
    }
  }
}

TEST_F(SavedModule, ReadsOrRefusesChangedBytes) {
  constexpr int kRounds = 1000;
  Load("many_ops");
  const std::string whole = attrs_.String("module");
  std::mt19937 random(0);
  int accepted = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::string bytes = whole;
    for (int i = 0; i <= round % 3; ++i)
      bytes[random() % bytes.size()] = static_cast<char>(random());
    SetBytes(std::move(bytes));
    const Result result = ForRows(5);
    ASSERT_THAT(
        result.status().code(),
        testing::AnyOf(Code::kOk, Code::kInvalidArgument, Code::kUnimplemented))
        << "round " << round << ": " << result.status();
    accepted += result.ok();
  }
  // Or else the changes try only the first check, or none.
  EXPECT_GT(accepted, kRounds / 50);
  EXPECT_LT(accepted, kRounds / 2);
}

}  // namespace
}  // namespace troupe
