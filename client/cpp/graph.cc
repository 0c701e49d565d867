#include "troupe/graph.h"

#include <utility>

#include "runtime/executor/custom_op_registry.h"
#include "runtime/graph/codec/export.h"
#include "runtime/graph/codec/import.h"

namespace troupe {

struct ComposedGraph::Impl {
  const SessionOptions options;
  Graph graph{options.custom_ops ? options.custom_ops->ops() : BuiltinOps()};
  std::unique_ptr<Session> session;  // Null until it is started.
};

ComposedGraph::ComposedGraph(SessionOptions options)
    : impl_(new Impl{std::move(options)}) {}

ComposedGraph::~ComposedGraph() = default;

absl::StatusOr<ImportResults> ComposedGraph::Import(
    absl::string_view graph_def, const ImportOptions& options) {
  pb::GraphDef def;
  if (!def.ParseFromString(std::string(graph_def)))
    return InvalidArgument("the bytes given are not a serialized GraphDef");
  const int first_id = impl_->graph.size();
  ImportResults results;
  TROUPE_RETURN_IF_ERROR(GrowOrRollBack(impl_->graph, [&]() -> absl::Status {
    TROUPE_ASSIGN_OR_RETURN(results,
                            ImportGraphDef(def, options, impl_->graph));
    if (impl_->session == nullptr) return absl::OkStatus();
    pb::GraphDef news = ExportNodes(impl_->graph, first_id);
    news.mutable_library()->Swap(def.mutable_library());
    return impl_->session->Extend(news.SerializeAsString());
  }));
  return results;
}

bool ComposedGraph::HasNode(absl::string_view name) const {
  return impl_->graph.Find(name) != nullptr;
}

std::string ComposedGraph::ToGraphDef() const {
  return ExportGraphDef(impl_->graph).SerializeAsString();
}

absl::StatusOr<Session*> ComposedGraph::StartSession() {
  if (impl_->session == nullptr) {
    TROUPE_ASSIGN_OR_RETURN(impl_->session,
                            Session::Create(ToGraphDef(), impl_->options));
  }
  return impl_->session.get();
}

}  // namespace troupe
