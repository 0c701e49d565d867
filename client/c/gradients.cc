#include "runtime/graph/gradients/gradients.h"

#include "client/c/graph.h"

namespace troupe::c {
namespace {

absl::Status Differentiate(TF_Graph& graph, const char* prefix,
                           absl::Span<const TF_Output> ys,
                           absl::Span<const TF_Output> xs,
                           absl::Span<const TF_Output> seeds,
                           TF_Output* gradients) {
  const LockGuard lock(graph.mutex);
  GradientRequest request = {.must_reach = true};
  if (prefix != nullptr) request.prefix = prefix;
  TROUPE_ASSIGN_OR_RETURN(request.ys, graph.FromC(ys));
  TROUPE_ASSIGN_OR_RETURN(request.xs, graph.FromC(xs));
  TROUPE_ASSIGN_OR_RETURN(request.seeds, graph.FromC(seeds));
  const absl::StatusOr<AddedGradients> added =
      AddGradients(graph.graph, request);
  // That is TensorFlow's code for an op without a gradient.
  if (absl::IsUnimplemented(added.status()))
    return NotFound(added.status().message());
  TROUPE_RETURN_IF_ERROR(added.status());
  graph.Publish();
  for (const Output& gradient : added->gradients) {
    *gradients++ =
        gradient.node != nullptr ? graph.ToC(gradient) : TF_Output{nullptr, -1};
  }
  return absl::OkStatus();
}

}  // namespace

extern "C" {

void TF_AddGradients(TF_Graph* graph, TF_Output* y, int ny, TF_Output* x,
                     int nx, TF_Output* dx, TF_Status* status, TF_Output* dy) {
  TF_AddGradientsWithPrefix(graph, nullptr, y, ny, x, nx, dx, status, dy);
}

void TF_AddGradientsWithPrefix(TF_Graph* graph, const char* prefix,
                               TF_Output* y, int ny, TF_Output* x, int nx,
                               TF_Output* dx, TF_Status* status,
                               TF_Output* dy) {
  Report(Differentiate(*graph, prefix, Array(y, ny), Array(x, nx),
                       Array(dx, dx != nullptr ? ny : 0), dy),
         status);
}

}  // extern "C"
}  // namespace troupe::c
