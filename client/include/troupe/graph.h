#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_GRAPH_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_GRAPH_H_

#include <memory>
#include <string>

#include "runtime/graph/codec/import_options.h"
#include "troupe/session.h"

namespace troupe {

class Graph;

// A graph put together from GraphDefs, and a session that keeps up with it:
//
//   ComposedGraph graph;
//   graph.Import(encoder, {.prefix = "encoder"});
//   Session* session = *graph.StartSession();
//   graph.Import(decoder, {.prefix = "decoder",
//                          .input_map = {{"code", "encoder/code"}}});
//   session->Run({{"encoder/x", x}}, {"decoder/y"}, {}, &fetches);
//
// Only its session is thread-safe.
class ComposedGraph {
 public:
  explicit ComposedGraph(SessionOptions options = {});
  ~ComposedGraph();

  // Adds a serialized GraphDef. A failure leaves the graph and the session as
  // they were.
  absl::StatusOr<ImportResults> Import(absl::string_view graph_def,
                                       const ImportOptions& options = {});

  bool HasNode(absl::string_view name) const;

  // All that has been imported, serialized.
  std::string ToGraphDef() const;

  // The graph's session, which the first call starts. It lasts as long as this
  // object.
  absl::StatusOr<Session*> StartSession();

 private:
  const SessionOptions options_;
  const std::unique_ptr<Graph> graph_;
  std::unique_ptr<Session> session_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_GRAPH_H_
