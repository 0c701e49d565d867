// One graph from several GraphDefs. runtime/graph/codec/import_options.h, which
// this includes, has ImportOptions and ImportResults.
#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_GRAPH_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_GRAPH_H_

#include <memory>
#include <string>

#include "runtime/graph/codec/import_options.h"
#include "troupe/session.h"

namespace troupe {

// A graph put together from GraphDefs, and a session that keeps up with it:
//
//   ComposedGraph graph;
//   graph.Import(encoder, {.prefix = "encoder"});
//   Session* session = *graph.StartSession();
//   graph.Import(decoder, {.prefix = "decoder",
//                          .input_map = {{"code", "encoder/code"}}});
//   session->Run({{"encoder/x", x}}, {"decoder/y"}, {}, &fetches);
//
// The graph only grows, and its session, once started, has all of it. One
// thread at a time may use this object, while any may use its session.
class ComposedGraph {
 public:
  // `options` are for the session, and their custom ops also for the imports.
  explicit ComposedGraph(SessionOptions options = {});
  ~ComposedGraph();

  // Adds a serialized GraphDef. Bytes that are none, a name that is taken and
  // an input that is missing are INVALID_ARGUMENT. A failure leaves the graph
  // and the session as they were.
  absl::StatusOr<ImportResults> Import(absl::string_view graph_def,
                                       const ImportOptions& options = {});

  bool HasNode(absl::string_view name) const;

  // All that has been imported, serialized.
  std::string ToGraphDef() const;

  // The graph's session, which the first call starts. It lasts as long as this
  // object.
  absl::StatusOr<Session*> StartSession();

 private:
  struct Impl;

  const std::unique_ptr<Impl> impl_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_GRAPH_H_
