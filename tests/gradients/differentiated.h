#ifndef TROUPE_TESTS_GRADIENTS_DIFFERENTIATED_H_
#define TROUPE_TESTS_GRADIENTS_DIFFERENTIATED_H_

#include <memory>
#include <string>
#include <vector>

#include "runtime/graph/codec/export.h"
#include "runtime/graph/codec/import.h"
#include "runtime/graph/gradients/gradients.h"
#include "runtime/graph/tensor_name.h"
#include "tests/support/status_matchers.h"
#include "troupe/session.h"

namespace troupe {

// The two ways to a gradient meet different graphs.
enum class Route {
  kSession,     // Calls are inlined, and loops over several devices are frames.
  kGraph,       // As in the C API: the session is extended afterwards.
  kGraphAlone,  // The same, without a session.
};

// A graph and its session.
class Differentiated {
 public:
  Differentiated(const pb::GraphDef& def, Route route,
                 const SessionOptions& options = {})
      : route_(route) {
    EXPECT_OK(ExtendGraph(def, graph_));
    if (route != Route::kGraphAlone)
      session_ = Session::Create(def.SerializeAsString(), options).value();
  }

  absl::StatusOr<Gradients> Add(const GradientOptions& options) {
    if (route_ == Route::kSession) return session_->AddGradients(options);
    const int first_id = graph_.size();
    TROUPE_ASSIGN_OR_RETURN(
        const AddedGradients added,
        AddGradients(graph_,
                     {Find(options.y), Find(options.x), Find(options.seeds)}));
    if (session_ != nullptr) {
      TROUPE_RETURN_IF_ERROR(session_->Extend(
          ExportGraphDef(graph_, first_id).SerializeAsString()));
    }
    Gradients gradients;
    for (size_t i = 0; i < options.x.size(); ++i) {
      if (added.gradients[i].node != nullptr)
        gradients.of[options.x[i]] = added.gradients[i].name();
    }
    return gradients;
  }

  std::vector<Output> Find(const std::vector<std::string>& names) const {
    std::vector<Output> tensors;
    for (const std::string& name : names) {
      const TensorName parsed = TensorName::Parse(name);
      tensors.push_back({graph_.Find(parsed.node), parsed.index});
    }
    return tensors;
  }

  const Graph& graph() const { return graph_; }
  Session& session() { return *session_; }

 private:
  const Route route_;
  Graph graph_;
  std::unique_ptr<Session> session_;
};

inline Tensor ZerosOf(const Tensor& like) {
  Tensor zeros = like.Clone().value();
  std::fill_n(zeros.raw(), zeros.bytes(), 0);
  return zeros;
}

}  // namespace troupe

#endif  // TROUPE_TESTS_GRADIENTS_DIFFERENTIATED_H_
