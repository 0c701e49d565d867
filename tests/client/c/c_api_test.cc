// What the C programs cannot compare with TensorFlow: Troupe's additions, and
// promises that TensorFlow does not make.
#include "troupe/c_api.h"

#include <unistd.h>

#include <filesystem>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "client/c/status.h"
#include "client/cpp/eager_context.h"
#include "proto/config.pb.h"
#include "proto/saved_model.pb.h"
#include "runtime/io/proto_file.h"
#include "tests/support/status_matchers.h"
#include "troupe/graph.h"

namespace troupe {
namespace {

using absl::StatusCode;

// "last" is the first of x, 2x, 4x... that is not below 100. It never comes if
// x is 0.
constexpr char kDoubling[] = R"(
  node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
  node { name: "enter" op: "Enter" input: "x" attr { key: "T" value { type: DT_INT32 } }
         attr { key: "frame_name" value { s: "loop" } } }
  node { name: "merge" op: "Merge" input: ["enter", "next"] attr { key: "T" value { type: DT_INT32 } }
         attr { key: "N" value { i: 2 } } }
  node { name: "limit" op: "Const" input: "^merge" attr { key: "dtype" value { type: DT_INT32 } }
         attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 100 } } } }
  node { name: "less" op: "Less" input: ["merge", "limit"] attr { key: "T" value { type: DT_INT32 } } }
  node { name: "go_on" op: "LoopCond" input: "less" }
  node { name: "switch" op: "Switch" input: ["merge", "go_on"] attr { key: "T" value { type: DT_INT32 } } }
  node { name: "twice" op: "AddV2" input: ["switch:1", "switch:1"] attr { key: "T" value { type: DT_INT32 } } }
  node { name: "next" op: "NextIteration" input: "twice" attr { key: "T" value { type: DT_INT32 } } }
  node { name: "last" op: "Exit" input: "switch" attr { key: "T" value { type: DT_INT32 } } })";

constexpr char kVariable[] = R"(
  node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
  node { name: "v" op: "VarHandleOp" attr { key: "dtype" value { type: DT_INT32 } }
         attr { key: "shape" value { shape {} } } }
  node { name: "assign" op: "AssignVariableOp" input: ["v", "x"] attr { key: "dtype" value { type: DT_INT32 } } }
  node { name: "read" op: "ReadVariableOp" input: "v" attr { key: "dtype" value { type: DT_INT32 } } })";

std::string Serialized(const char* text) {
  pb::GraphDef def;
  EXPECT_OK(ParseTextProto(text, "the test", def));
  return def.SerializeAsString();
}

TEST(ComposedGraphTest, ALiveSessionRunsCopiesOfALoopThatFeedEachOther) {
  ComposedGraph graph;
  ASSERT_OK(graph.Import(Serialized(kDoubling)));
  ASSERT_OK_AND_ASSIGN(Session * session, graph.StartSession());
  ASSERT_OK(graph.Import(Serialized(kDoubling),
                         {.prefix = "again", .input_map = {{"x", "last"}}}));
  ASSERT_OK_AND_ASSIGN(
      const ImportResults results,
      graph.Import(Serialized(kDoubling),
                   {.uniquify_names = true,
                    .input_map = {{"x", "again/last"}, {"absent:1", "x"}},
                    .return_tensors = {"last"}}));
  EXPECT_EQ(results.return_tensors, std::vector<std::string>{"last_1:0"});
  EXPECT_EQ(results.missing_unused_inputs,
            std::vector<std::string>{"absent:1"});
  std::vector<Tensor> fetches;
  ASSERT_OK(session->Run({{"x", Tensor::Scalar(3)}}, results.return_tensors, {},
                         &fetches));
  EXPECT_EQ(fetches[0].scalar<int32_t>(), 192);
}

TEST(ComposedGraphTest, AnImportThatFailsChangesNothing) {
  ComposedGraph graph;
  ASSERT_OK(graph.Import(Serialized(kVariable)));
  ASSERT_OK(graph.StartSession());
  EXPECT_TRUE(FailsWith(graph.Import(Serialized(kDoubling)),
                        StatusCode::kInvalidArgument, "another prefix"));
  EXPECT_TRUE(
      FailsWith(graph.Import(Serialized(kDoubling),
                             {.prefix = "p", .input_map = {{"^x", "x:0"}}}),
                StatusCode::kInvalidArgument, "control edge"));
  EXPECT_TRUE(
      FailsWith(graph.Import(Serialized(kDoubling),
                             {.prefix = "p", .default_device = "no device"}),
                StatusCode::kInvalidArgument, "no device"));
  EXPECT_FALSE(graph.HasNode("p/x"));
  EXPECT_OK(graph.Import(Serialized(kDoubling), {.prefix = "p"}));
}

TEST(EagerContextTest, ASeededRandomOpGoesOnWithItsStream) {
  EagerContext context({});
  Attributes attrs;
  attrs.Set("dtype", AttrValue::Type(DType::kFloat));
  attrs.Set("seed", AttrValue::Int(1));
  const auto draw = [&] {
    return context
        .Execute("RandomUniform", {Tensor::Vector<int32_t>({})}, attrs)
        .value()[0]
        .scalar<float>();
  };
  const float first = draw();
  EXPECT_NE(draw(), first);
  context.ClearCache();
  EXPECT_EQ(draw(), first);
}

TEST(EagerContextTest, ACancellationEndsTheBindingOfAnOp) {
  EagerContext context({});
  CancellationToken token;
  token.Cancel();
  EXPECT_TRUE(FailsWith(context.Prepare("Neg", {DType::kFloat}, {}, {&token}),
                        StatusCode::kCancelled));
  EXPECT_OK(context.Prepare("Neg", {DType::kFloat}, {}));
}

class CApiTest : public testing::Test {
 protected:
  using OwnedTensor = std::unique_ptr<TF_Tensor, decltype(&TF_DeleteTensor)>;

  ~CApiTest() override {
    TF_DeleteSession(session_, &status_);
    TF_DeleteSessionOptions(options_);
    TF_DeleteGraph(graph_);
  }

  void Open(const char* text) {
    const std::string bytes = Serialized(text);
    const TF_Buffer graph_def = {bytes.data(), bytes.size()};
    TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
    TF_GraphImportGraphDef(graph_, &graph_def, options, &status_);
    TF_DeleteImportGraphDefOptions(options);
    ASSERT_OK(status_.value);
    session_ = TF_NewSession(graph_, options_, &status_);
    ASSERT_OK(status_.value);
  }

  TF_Output Find(const char* name) {
    return {TF_GraphOperationByName(graph_, name), 0};
  }

  static OwnedTensor Wrap(int32_t& memory) {
    return {TF_NewTensor(TF_INT32, nullptr, 0, &memory, sizeof memory, nullptr,
                         nullptr),
            TF_DeleteTensor};
  }

  // Feeds "x". The result is null after a failure.
  OwnedTensor Run(int32_t x, const char* fetch,
                  const pb::RunOptions& options = {},
                  TF_Buffer* metadata = nullptr) {
    const std::string bytes = options.SerializeAsString();
    const TF_Buffer run_options = {bytes.data(), bytes.size()};
    const TF_Output input = Find("x");
    const TF_Output output = Find(fetch);
    const OwnedTensor feed = Wrap(x);
    TF_Tensor* tensors[] = {feed.get(), nullptr};
    TF_SessionRun(session_, &run_options, &input, &tensors[0], 1, &output,
                  &tensors[1], 1, nullptr, 0, metadata, &status_);
    return {tensors[1], TF_DeleteTensor};
  }

  static int32_t& ValueOf(const OwnedTensor& tensor) {
    return *static_cast<int32_t*>(TF_TensorData(tensor.get()));
  }

  TF_Status status_;
  TF_Graph* graph_ = TF_NewGraph();
  TF_SessionOptions* options_ = TF_NewSessionOptions();
  TF_Session* session_ = nullptr;
};

TEST_F(CApiTest, WritingToAFeedOrAResultLeavesTheVariableAlone) {
  Open(kVariable);
  int32_t memory = 5;
  const OwnedTensor owner = Wrap(memory);
  TF_Tensor* feed = owner.get();
  const TF_Output x = Find("x");
  const TF_Operation* assign = Find("assign").oper;
  TF_SessionRun(session_, nullptr, &x, &feed, 1, nullptr, nullptr, 0, &assign,
                1, nullptr, &status_);
  ASSERT_OK(status_.value);
  memory = 6;
  ValueOf(Run(0, "read")) = 7;
  EXPECT_EQ(ValueOf(Run(0, "read")), 5);
}

TEST_F(CApiTest, RunsObeyTheirTimeoutsAndAreTraced) {
  pb::ConfigProto config;
  config.set_operation_timeout_in_ms(20);
  const std::string bytes = config.SerializeAsString();
  TF_SetConfig(options_, bytes.data(), bytes.size(), &status_);
  Open(kDoubling);
  EXPECT_EQ(Run(0, "last"), nullptr);
  EXPECT_EQ(TF_GetCode(&status_), TF_DEADLINE_EXCEEDED);

  pb::RunOptions options;
  options.set_timeout_in_ms(60'000);
  options.set_trace_level(3);
  TF_Buffer* metadata = TF_NewBuffer();
  EXPECT_EQ(ValueOf(Run(50, "last", options, metadata)), 100);
  pb::RunMetadata trace;
  EXPECT_OK(c::Parse(metadata, "RunMetadata", trace));
  EXPECT_NE(trace.DebugString().find("twice"), std::string::npos);
  TF_DeleteBuffer(metadata);
}

TEST_F(CApiTest, ATimeoutEndsTheWaitForNewNodesAndForTheirCompile) {
  Open(kVariable);
  TF_Output last = Find("x");
  for (int i = 0; i < 5000; ++i) {
    TF_OperationDescription* node =
        TF_NewOperation(graph_, "Neg", absl::StrCat("n", i).c_str());
    TF_AddInput(node, last);
    last = {TF_FinishOperation(node, &status_), 0};
  }
  pb::RunOptions brief;
  brief.set_timeout_in_ms(1);
  EXPECT_EQ(Run(3, "n4999", brief), nullptr);
  EXPECT_TRUE(
      FailsWith(status_.value, StatusCode::kDeadlineExceeded, "while "));
  TF_ExtendSession(session_, &status_);
  EXPECT_EQ(Run(3, "n4999", brief), nullptr);
  EXPECT_TRUE(FailsWith(status_.value, StatusCode::kDeadlineExceeded,
                        "while compiling"));
  EXPECT_EQ(ValueOf(Run(3, "n4999")), 3);
}

TEST_F(CApiTest, AMissingOperationIsAnErrorAndNoCrash) {
  Open(kDoubling);
  EXPECT_EQ(Run(1, "absent"), nullptr);
  EXPECT_TRUE(FailsWith(status_.value, StatusCode::kInvalidArgument,
                        "TF_GraphOperationByName"));
}

TEST_F(CApiTest, ACallableWritesInPlaceIsCancelledAndOutlivesItsSession) {
  Open(kDoubling);
  const TF_Output x = Find("x");
  const TF_Output last = Find("last");
  Troupe_Callable* callable =
      Troupe_MakeCallable(session_, &x, 1, &last, 1, nullptr, 0, &status_);
  ASSERT_OK(status_.value);
  EXPECT_EQ(Troupe_CallableFetch(callable, 0).type, TF_INT32);
  EXPECT_EQ(Troupe_CallableFetch(callable, 1).name, nullptr);
  int32_t input = 7;
  int32_t output = 0;
  const OwnedTensor owners[] = {Wrap(input), Wrap(output)};
  TF_Tensor* tensors[] = {owners[0].get(), owners[1].get()};
  const Troupe_RunOptions options = {.cancellation = Troupe_NewCancellation()};
  const auto run = [&] {
    Troupe_RunCallableInto(callable, &options, &tensors[0], 1, &tensors[1], 1,
                           &status_);
    return TF_GetCode(&status_);
  };
  EXPECT_EQ(run(), TF_OK);
  EXPECT_EQ(output, 112);

  input = 0;
  std::thread canceller(Troupe_Cancel, options.cancellation);
  EXPECT_EQ(run(), TF_CANCELLED);
  canceller.join();
  Troupe_DeleteCancellation(options.cancellation);

  TF_DeleteSession(std::exchange(session_, nullptr), &status_);
  Troupe_RunCallableInto(callable, nullptr, &tensors[0], 1, &tensors[1], 1,
                         &status_);
  EXPECT_EQ(TF_GetCode(&status_), TF_FAILED_PRECONDITION);
  Troupe_ReleaseCallable(callable, &status_);
  EXPECT_OK(status_.value);
}

TEST_F(CApiTest, LoadingASavedModelFillsTheGraphAndTheMetaGraph) {
  const char* tag = "serve";
  TF_Buffer* buffer = TF_NewBuffer();
  session_ =
      TF_LoadSessionFromSavedModel(options_, nullptr, "tests/fixtures/io/model",
                                   &tag, 1, graph_, buffer, &status_);
  ASSERT_OK(status_.value);
  pb::MetaGraphDef meta_graph;
  EXPECT_OK(c::Parse(buffer, "MetaGraphDef", meta_graph));
  TF_DeleteBuffer(buffer);
  EXPECT_EQ(
      meta_graph.signature_def().at("serving_default").inputs().at("x").name(),
      "serving_default_x:0");
  EXPECT_EQ(
      TF_GraphGetTensorNumDims(graph_, Find("serving_default_x"), &status_), 2);
}

TEST_F(CApiTest, ASavedModelWithoutItsVariablesLoadsAsInTensorFlow) {
  const std::string folder =
      testing::TempDir() + absl::StrCat("troupe-lost-", getpid());
  std::filesystem::create_directory(folder);
  std::filesystem::copy("tests/fixtures/io/model/saved_model.pb", folder);
  const char* tag = "serve";
  session_ = TF_LoadSessionFromSavedModel(options_, nullptr, folder.c_str(),
                                          &tag, 1, graph_, nullptr, &status_);
  std::filesystem::remove_all(folder);
  EXPECT_OK(status_.value);
}

TEST_F(CApiTest, WhatIsLeftOutSaysSo) {
  EXPECT_EQ(TF_NewServer("", 0, &status_), nullptr);
  EXPECT_TRUE(
      FailsWith(status_.value, StatusCode::kUnimplemented, "troupe up"));
}

TEST(TStringTest, KeepsItsBytesAsItGrowsAndShrinks) {
  TF_TString text;
  TF_TString_Init(&text);
  const auto view = [&] {
    return std::string(TF_TString_GetDataPointer(&text),
                       TF_TString_GetSize(&text));
  };
  std::string expected = "viewed";
  TF_TString_AssignView(&text, "viewed", 6);
  for (char letter = '0'; letter <= 'z'; ++letter) {
    TF_TString_AppendN(&text, &letter, 1);
    ASSERT_EQ(view(), expected += letter);
  }
  EXPECT_EQ(TF_TString_GetType(&text), TF_TSTR_LARGE);
  TF_TString_Resize(&text, 4, '-');
  TF_TString_Resize(&text, 6, '-');
  EXPECT_EQ(TF_TString_GetType(&text), TF_TSTR_SMALL);
  EXPECT_EQ(view(), "view--");
  TF_TString_Dealloc(&text);
}

}  // namespace
}  // namespace troupe
