#include "troupe/graph.h"

#include <utility>

#include "runtime/executor/custom_ops.h"
#include "runtime/graph/codec/export.h"
#include "runtime/graph/codec/import.h"

namespace troupe {

ComposedGraph::ComposedGraph(SessionOptions options)
    : options_(std::move(options)),
      graph_(std::make_unique<Graph>(
          options_.custom_ops ? options_.custom_ops->ops() : BuiltinOps())) {}

ComposedGraph::~ComposedGraph() = default;

absl::StatusOr<ImportResults> ComposedGraph::Import(
    absl::string_view graph_def, const ImportOptions& options) {
  pb::GraphDef def;
  if (!def.ParseFromString(std::string(graph_def)))
    return InvalidArgument("the bytes given are not a serialized GraphDef");
  const int first_id = graph_->size();
  ImportResults results;
  TROUPE_RETURN_IF_ERROR(GrowOrRollBack(*graph_, [&]() -> absl::Status {
    TROUPE_ASSIGN_OR_RETURN(results, ImportGraphDef(def, options, *graph_));
    if (session_ == nullptr) return absl::OkStatus();
    pb::GraphDef news = ExportNodes(*graph_, first_id);
    news.mutable_library()->Swap(def.mutable_library());
    return session_->Extend(news.SerializeAsString());
  }));
  return results;
}

bool ComposedGraph::HasNode(absl::string_view name) const {
  return graph_->Find(name) != nullptr;
}

std::string ComposedGraph::ToGraphDef() const {
  return ExportGraphDef(*graph_).SerializeAsString();
}

absl::StatusOr<Session*> ComposedGraph::StartSession() {
  if (session_ == nullptr) {
    TROUPE_ASSIGN_OR_RETURN(session_, Session::Create(ToGraphDef(), options_));
  }
  return session_.get();
}

}  // namespace troupe
