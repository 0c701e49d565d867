// Diffusion on a ring, with a model that gives the reaction at each time step.
//
//   mpirun -np 3 example_simulation examples/models/reaction.pbtxt
//
// All ranks but the last simulate. The model runs on a communicator of its own,
// of the first rank and the last.
#include <mpi.h>
#include <troupe/cluster.h>
#include <troupe/session.h>

#include <iostream>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

namespace {

constexpr int kCellsPerRank = 16;
constexpr int kSteps = 50;
constexpr double kTimeStep = 0.1;

int RankIn(MPI_Comm communicator) {
  int rank = 0;
  MPI_Comm_rank(communicator, &rank);
  return rank;
}

int SizeOf(MPI_Comm communicator) {
  int size = 0;
  MPI_Comm_size(communicator, &size);
  return size;
}

// The ranks that say so, or MPI_COMM_NULL on the others.
MPI_Comm Select(bool member) {
  MPI_Comm communicator = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, member ? 0 : MPI_UNDEFINED, 0, &communicator);
  return communicator;
}

// `cells` has a neighbour's cell at each end.
void ExchangeEnds(std::vector<double>& cells, MPI_Comm ring) {
  const int left = (RankIn(ring) + SizeOf(ring) - 1) % SizeOf(ring);
  const int right = (RankIn(ring) + 1) % SizeOf(ring);
  MPI_Sendrecv(&cells[1], 1, MPI_DOUBLE, left, 0, &cells.back(), 1, MPI_DOUBLE,
               right, 0, ring, MPI_STATUS_IGNORE);
  MPI_Sendrecv(&cells[kCellsPerRank], 1, MPI_DOUBLE, right, 0, &cells.front(),
               1, MPI_DOUBLE, left, 0, ring, MPI_STATUS_IGNORE);
}

absl::Status React(const troupe::Callable& model,
                   const std::vector<double>& field,
                   std::vector<double>& rates) {
  const troupe::Shape shape = {std::ssize(field)};
  constexpr auto kDouble = troupe::DType::kDouble;
  TROUPE_ASSIGN_OR_RETURN(const auto input,
                          troupe::Tensor::Borrow(kDouble, shape, field.data()));
  TROUPE_ASSIGN_OR_RETURN(auto output,
                          troupe::Tensor::Borrow(kDouble, shape, rates.data()));
  return model.RunInto({input}, {&output, 1});
}

// Only the ring's first rank has the model.
absl::Status Simulate(MPI_Comm ring, const troupe::Callable& model) {
  std::vector<double> cells(kCellsPerRank + 2), own_rates(kCellsPerRank);
  std::vector<double> field(static_cast<size_t>(kCellsPerRank) * SizeOf(ring)),
      rates = field;
  const auto gather = [&] {
    MPI_Gather(&cells[1], kCellsPerRank, MPI_DOUBLE, field.data(),
               kCellsPerRank, MPI_DOUBLE, 0, ring);
  };
  if (RankIn(ring) == 0) cells[1] = 1;
  for (int step = 0; step < kSteps; ++step) {
    gather();
    if (!model.IsNull()) TROUPE_RETURN_IF_ERROR(React(model, field, rates));
    MPI_Scatter(rates.data(), kCellsPerRank, MPI_DOUBLE, own_rates.data(),
                kCellsPerRank, MPI_DOUBLE, 0, ring);
    ExchangeEnds(cells, ring);
    const std::vector<double> old = cells;
    for (int i = 1; i <= kCellsPerRank; ++i)
      cells[i] +=
          kTimeStep * (old[i - 1] - 2 * old[i] + old[i + 1] + own_rates[i - 1]);
  }
  gather();
  if (RankIn(ring) == 0)
    std::cout << "mass: " << std::accumulate(field.begin(), field.end(), 0.0)
              << "\n";
  return absl::OkStatus();
}

absl::Status Run(const std::string& path) {
  const int rank = RankIn(MPI_COMM_WORLD);
  const int last = SizeOf(MPI_COMM_WORLD) - 1;
  MPI_Comm ring = Select(rank != last);
  MPI_Comm model_ranks = Select(rank == 0 || rank == last);
  if (model_ranks == MPI_COMM_NULL) return Simulate(ring, {});

  TROUPE_ASSIGN_OR_RETURN(
      const troupe::Cluster cluster,
      troupe::Cluster::Connect({.cluster = "mpi://",
                                .threads = 1,
                                .mpi_communicator = &model_ranks}));
  if (!cluster.is_client()) return cluster.Serve();
  TROUPE_ASSIGN_OR_RETURN(auto session,
                          troupe::Session::Load(path, {.on = cluster}));
  TROUPE_ASSIGN_OR_RETURN(const troupe::Callable model,
                          session->Compile({.feed = {"u"}, .fetch = {"rate"}}));
  return Simulate(ring, model);
}

}  // namespace

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  const absl::Status status =
      argc != 2 || SizeOf(MPI_COMM_WORLD) < 2
          ? troupe::InvalidArgument(
                "usage: mpirun -np 3 example_simulation MODEL")
          : Run(argv[1]);
  if (!status.ok()) {
    std::cerr << status << "\n";
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
