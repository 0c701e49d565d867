#include <set>

#include "partition/place/place.h"
#include "partition/rewrite/nested_functions.h"
#include "runtime/graph/codec/import.h"
#include "runtime/graph/plan_attrs.h"
#include "runtime/io/proto_file.h"
#include "tests/support/graph_text.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// A task for each of `kinds`: 'g' has an accelerator, and 'c' has none.
DeviceSet TasksOfKinds(absl::string_view kinds) {
  std::vector<DeviceInfo> devices;
  for (const char kind : kinds) {
    const int task = static_cast<int>(devices.size());
    devices.push_back(
        {.name = DeviceName{"worker", 0, task, "CPU", 0}.ToString(),
         .is_accelerator = kind == 'g'});
  }
  return DeviceSet(std::move(devices));
}

int PlacedTask(const Graph& graph, const std::string& node) {
  return DeviceName::Parse(graph.Find(node)->device)->task.value();
}

std::set<std::string> NodesOnHost(const Graph& graph) {
  std::set<std::string> names;
  for (const auto& node : graph.nodes()) {
    if (node->attrs.Find(kOnHostAttr) != nullptr) names.insert(node->name);
  }
  return names;
}

absl::Status ExtendWithText(const std::string& text, Graph& graph) {
  pb::GraphDef def;
  TROUPE_RETURN_IF_ERROR(ParseTextProto(text, "the test", def));
  return ExtendGraph(def, graph);
}

TEST(PlaceOnAccelerators, GpusAreNumberedAmongTheAccelerators) {
  Graph graph = ParseGraph(R"(
      one = Const() value=1
      second = Neg(one) @/device:GPU:1
      first = Identity(second) @/gpu:0
      any = Neg(one) @/device:GPU:*
      named = Neg(one) @/task:3/device:GPU:0
      local = Neg(one) @/job:localhost/replica:0/task:0/device:GPU:1)");
  ASSERT_OK(PlaceNodes(graph, 0, TasksOfKinds("cgcg"), false));
  EXPECT_EQ(PlacedTask(graph, "first"), 1);
  EXPECT_EQ(PlacedTask(graph, "any"), 1);
  for (const char* node : {"second", "named", "local"})
    EXPECT_EQ(PlacedTask(graph, node), 3) << node;
  EXPECT_THAT(NodesOnHost(graph), IsEmpty());
}

TEST(PlaceOnAccelerators, AGpuThatIsNotThereNeedsSoftPlacement) {
  for (const std::string device : {"/device:GPU:1", "/task:0/device:GPU:0"}) {
    Graph graph = ParseGraph("one = Const() value=1 @" + device);
    EXPECT_TRUE(FailsWith(PlaceNodes(graph, 0, TasksOfKinds("cg"), false),
                          absl::StatusCode::kInvalidArgument, "with 1 GPU"));
    EXPECT_OK(PlaceNodes(graph, 0, TasksOfKinds("cg"), true));
  }
}

TEST(PlaceOnAccelerators, ALaterNodeMayAskForTheGpuOfOneThatIsPlaced) {
  Graph graph = ParseGraph("one = Const() value=1 @/device:GPU:1");
  ASSERT_OK(PlaceNodes(graph, 0, TasksOfKinds("gg"), false));
  ASSERT_OK(ExtendWithText(R"(
      node { name: "later" op: "NoOp" device: "/device:GPU:1"
             attr { key: "_class" value { list { s: "loc:@one" } } } })",
                           graph));
  ASSERT_OK(PlaceNodes(graph, 1, TasksOfKinds("gg"), false));
  EXPECT_EQ(PlacedTask(graph, "later"), 1);
  EXPECT_THAT(NodesOnHost(graph), IsEmpty());
}

TEST(PlaceOnAccelerators, OnlyAGraphForSeveralGpusBindsASplit) {
  const auto task_in_split = [](const std::string& other) {
    Graph graph = ParseGraph(
        "one = Const() value=1 @/device:GPU:0\ntwo = Const() value=2 @" +
        other);
    const auto to_last = [](const PlacementRules& rules) {
      return std::vector<int>(rules.device.size(), 1);
    };
    EXPECT_OK(PlaceNodes(graph, 0, TasksOfKinds("gg"), false, to_last));
    return PlacedTask(graph, "one");
  };
  EXPECT_EQ(task_in_split("/device:GPU:0"), 1);
  EXPECT_EQ(task_in_split("/device:GPU:1"), 0);
}

constexpr char kTwoVariables[] = R"(
    node { name: "table" op: "VarHandleOp" device: "/device:CPU:0"
           attr { key: "dtype" value { type: DT_FLOAT } }
           attr { key: "shape" value { shape {} } } }
    node { name: "weight" op: "VarHandleOp"
           attr { key: "dtype" value { type: DT_FLOAT } }
           attr { key: "shape" value { shape {} } } })";

TEST(PlaceOnAccelerators, OpsOnAVariableRunWhereItIs) {
  const std::string text = absl::StrCat(kTwoVariables, R"(
      node { name: "look_up" op: "ReadVariableOp" input: "table" device: "/gpu:0"
             attr { key: "dtype" value { type: DT_FLOAT } } }
      node { name: "save" op: "ReadVariableOp" input: "weight" device: "/cpu:0"
             attr { key: "dtype" value { type: DT_FLOAT } } }
      node { name: "open" op: "Neg" input: "look_up"
             attr { key: "T" value { type: DT_FLOAT } } }
      node { name: "asks" op: "Neg" input: "open" device: "/cpu:0"
             attr { key: "T" value { type: DT_FLOAT } } })");
  Graph graph;
  ASSERT_OK(ExtendWithText(text, graph));
  Graph on_cpu = graph.Clone();
  ASSERT_OK(PlaceNodes(graph, 0, TasksOfKinds("g"), false));
  EXPECT_THAT(NodesOnHost(graph), ElementsAre("asks", "look_up", "table"));
  ASSERT_OK(PlaceNodes(on_cpu, 0, TasksOfKinds("c"), true));
  EXPECT_THAT(NodesOnHost(on_cpu), IsEmpty());
}

TEST(PlaceOnAccelerators, RequestsForTheCpuHoldInsideBodies) {
  Graph graph;
  ASSERT_OK(ExtendWithText(absl::StrCat(kTwoVariables, R"(
      node { name: "p" op: "Placeholder" attr { key: "dtype" value { type: DT_BOOL } } }
      node { name: "if" op: "If" input: ["p", "table", "weight"]
             attr { key: "Tcond" value { type: DT_BOOL } }
             attr { key: "Tin" value { list { type: [DT_RESOURCE, DT_RESOURCE] } } }
             attr { key: "Tout" value { list { type: DT_FLOAT } } }
             attr { key: "then_branch" value { func { name: "f" } } }
             attr { key: "else_branch" value { func { name: "f" } } } }
      library { function {
        signature { name: "f" input_arg { name: "t" type: DT_RESOURCE }
                    input_arg { name: "w" type: DT_RESOURCE }
                    output_arg { name: "y" type: DT_FLOAT } }
        node_def { name: "read_t" op: "ReadVariableOp" input: "t"
                   attr { key: "dtype" value { type: DT_FLOAT } } }
        node_def { name: "read_w" op: "ReadVariableOp" input: "w"
                   attr { key: "dtype" value { type: DT_FLOAT } } }
        node_def { name: "asks" op: "Neg" input: "read_w:value:0" device: "/cpu:0"
                   attr { key: "T" value { type: DT_FLOAT } } }
        node_def { name: "open" op: "Mul" input: ["read_t:value:0", "asks:y:0"]
                   attr { key: "T" value { type: DT_FLOAT } } }
        ret { key: "y" value: "open:z:0" } } })"),
                           graph));
  ASSERT_OK(PlaceNodes(graph, 0, TasksOfKinds("g"), false));
  NestedFunctions functions;
  ASSERT_OK(functions.AddFrom(graph));
  const FunctionBody& body = functions.bodies().at("f");
  std::set<std::string> on_host = NodesOnHost(body.graph);
  EXPECT_EQ(on_host.erase(body.args[0]->name), 1);
  EXPECT_THAT(on_host, ElementsAre("asks", "read_t"));
}

}  // namespace
}  // namespace troupe
