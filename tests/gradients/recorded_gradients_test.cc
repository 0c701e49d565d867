// Compares gradients with TensorFlow's, which tests/fixtures/gradients holds.

#include <map>
#include <random>
#include <set>

#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/graph/gradients/paths.h"
#include "runtime/graph/gradients/rules.h"
#include "tests/gradients/differentiated.h"
#include "tests/support/compare_tensors.h"
#include "tests/support/recorded_cases.h"

namespace troupe {
namespace {

using RecordedCase = pb::RecordedCases::Case;

// The nodes that are named `stem` and a number.
std::vector<std::string> Numbered(const pb::GraphDef& graph, const char* stem) {
  std::vector<std::string> names;
  for (const pb::NodeDef& node : graph.node()) {
    if (node.name() == absl::StrCat(stem, names.size()))
      names.push_back(node.name());
  }
  return names;
}

GradientOptions FirstOrder(const RecordedCase& one) {
  return {Numbered(one.graph(), "y"), FetchesOf(one.step(0)),
          Numbered(one.graph(), "seed")};
}

GradientOptions SecondOrder(const RecordedCase& one, const Gradients& first) {
  GradientOptions options = {.x = FetchesOf(one.step(0))};
  for (size_t i = 0; i < options.x.size(); ++i) {
    if (!first.of.contains(options.x[i])) continue;
    options.y.push_back(first.of.at(options.x[i]));
    options.seeds.push_back(absl::StrCat("weight", i));
  }
  return options;
}

bool IsAllZeros(const Tensor& tensor) {
  return Difference(tensor, ZerosOf(tensor), 0).empty();
}

void CompareStep(Session& session, const Gradients& gradients,
                 const RecordedCase& one, int order) {
  const pb::RecordedCases::Step& step = one.step(order - 1);
  std::vector<std::string> fetch;
  for (const auto& [x, gradient] : gradients.of) fetch.push_back(gradient);
  std::vector<Tensor> results;
  if (!fetch.empty()) {
    ASSERT_OK(session.Run(FeedsOf(step), fetch, {}, &results));
  }
  for (const pb::RecordedCases::Value& wanted : step.fetch()) {
    SCOPED_TRACE(absl::StrCat("order ", order, " by ", wanted.name()));
    const auto found = gradients.of.find(wanted.name());
    const Tensor* got =
        found != gradients.of.end()
            ? &results[std::distance(gradients.of.begin(), found)]
            : nullptr;
    // Where nothing flows, one library may have zeros and the other nothing.
    if (!wanted.has_tensor()) {
      EXPECT_TRUE(got == nullptr || IsAllZeros(*got));
    } else if (const Tensor want = DecodeTensor(wanted.tensor()).value();
               got == nullptr) {
      EXPECT_TRUE(IsAllZeros(want));
    } else {
      EXPECT_EQ(Difference(*got, want, one.tolerance()), "");
    }
  }
}

void ReplayGradients(const RecordedCase& one, Route route,
                     const SessionOptions& options) {
  SCOPED_TRACE(one.name());
  Differentiated graph(one.graph(), route, options);
  ASSERT_OK(graph.session().Run({}, {}, {"set_variables"}, nullptr));
  ASSERT_OK_AND_ASSIGN(const Gradients first, graph.Add(FirstOrder(one)));
  if (one.step_size() > 1) {
    ASSERT_OK_AND_ASSIGN(const Gradients second,
                         graph.Add(SecondOrder(one, first)));
    CompareStep(graph.session(), second, one, 2);
  }
  CompareStep(graph.session(), first, one, 1);
}

void ReplayFamily(const std::string& family, Route route, int workers) {
  ASSERT_OK_AND_ASSIGN(pb::RecordedCases recorded, ReadRecordedCases(family));
  SessionOptions options = {.allow_soft_placement = true};
  ASSERT_OK_AND_ASSIGN(
      options.on,
      Cluster::Connect({.cluster = absl::StrCat("local://", workers)}));
  for (RecordedCase& one : *recorded.mutable_cases()) {
    if (workers > 1) ScatterNodes(*one.mutable_graph(), workers);
    ReplayGradients(one, route, options);
  }
}

TEST(RecordedGradients, MatchInASession) {
  for (const std::string& family : RecordedFamilies("gradients"))
    ReplayFamily(family, Route::kSession, 1);
}

TEST(RecordedGradients, MatchThroughCallsThatAreNotInlined) {
  ReplayFamily("gradients/flows", Route::kGraph, 1);
}

TEST(RecordedGradients, MatchScatteredOverThreeWorkers) {
  ReplayFamily("gradients/flows", Route::kGraph, 3);
  ReplayFamily("gradients/flows", Route::kSession, 3);
}

// Adds the ops that the gradient passes through, or that stop it.
void NoteOpsOnTheWay(const Differentiated& graph,
                     const GradientOptions& options,
                     std::set<std::string>& ops) {
  const GradientPaths paths(graph.graph(), Supersessions(),
                            graph.Find(options.y), graph.Find(options.x),
                            /*through_integers=*/false);
  for (const Node* node : paths.order) {
    for (const Output& input : node->inputs) {
      if (paths.between.contains(input) || StopsGradients(*node))
        ops.insert(node->op);
    }
  }
}

TEST(RecordedGradients, LeaveNoRuleWithoutACase) {
  std::set<std::string> ops;
  for (const std::string& family : RecordedFamilies("gradients")) {
    ASSERT_OK_AND_ASSIGN(const pb::RecordedCases recorded,
                         ReadRecordedCases(family));
    for (const RecordedCase& one : recorded.cases()) {
      Differentiated graph(one.graph(), Route::kGraphAlone);
      NoteOpsOnTheWay(graph, FirstOrder(one), ops);
      if (one.step_size() == 1) continue;
      ASSERT_OK_AND_ASSIGN(const Gradients first, graph.Add(FirstOrder(one)));
      NoteOpsOnTheWay(graph, SecondOrder(one, first), ops);
    }
  }
  // Only a Case that spans devices has one, as in the test above.
  ops.insert("_SwitchN");
  for (const std::string& op : OpsWithGradientRules())
    EXPECT_TRUE(ops.contains(op)) << op << " needs a case";
}

}  // namespace
}  // namespace troupe
