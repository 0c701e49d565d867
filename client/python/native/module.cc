// troupe._native: the C++ API with positional arguments and plain results. The
// Python files give it its documented form, and _native.pyi has its types.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <troupe/troupe.h>

#include <algorithm>

#include "client/python/native/arrays.h"
#include "client/python/native/jobs.h"

namespace troupe::python {
namespace {

using Names = std::vector<std::string>;

// Each call takes its own pointer, so another thread may release meanwhile.
struct CallableHolder {
  explicit CallableHolder(Callable made) : callable(Hold(std::move(made))) {}

  std::shared_ptr<Callable> Get() const {
    if (callable == nullptr)
      Check(InvalidArgument("the callable has been released"));
    return callable;
  }

  std::shared_ptr<Callable> callable;
};

struct SessionHolder {
  std::shared_ptr<Session> session;
};

absl::string_view View(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

nb::tuple Describe(const std::string& name, DType dtype,
                   const PartialShape& shape) {
  nb::list dims;
  for (const int64_t dim : shape.dims())
    dims.append(dim < 0 ? nb::none() : nb::cast(dim));
  return nb::make_tuple(
      name, DTypeName(dtype),
      shape.has_rank() ? nb::object(nb::tuple(dims)) : nb::none());
}

nb::list Describe(const std::vector<TensorSpec>& specs) {
  nb::list described;
  for (const TensorSpec& spec : specs)
    described.append(Describe(spec.name, spec.dtype, spec.shape));
  return described;
}

nb::list Describe(const std::vector<SignatureTensor>& tensors) {
  nb::list described;
  for (const SignatureTensor& tensor : tensors)
    described.append(Describe(tensor.key, tensor.dtype, tensor.shape));
  return described;
}

// Calls `wait(options)` without the lock, and with Ctrl-C watched, and raises
// its error. It gives a Status or a StatusOr.
template <typename Wait>
auto Interruptibly(nb::handle timeout, nb::handle cancellation,
                   const Wait& wait) {
  CheckNotForked();
  RunOptions options;
  if (!timeout.is_none()) {
    const auto seconds = static_cast<double>(nb::float_(timeout));
    if (!(seconds >= 0))
      Check(InvalidArgument("a timeout cannot be ", seconds, " seconds"));
    options.timeout = std::chrono::nanoseconds(
        static_cast<int64_t>(std::clamp(seconds * 1e9, 1.0, 1e18)));
  }
  CancellationToken* callers = nullptr;
  if (!cancellation.is_none() && !nb::try_cast(cancellation, callers))
    throw nb::type_error("cancellation must be a troupe.CancellationToken");
  auto result = [&] {
    Interruption interruption(callers);
    HandleSignals();
    options.cancellation = interruption.token();
    const Unlocked unlocked;
    return wait(options);
  }();
  if (!result.ok()) HandleSignals();
  return Check(std::move(result));
}

template <typename Run>
nb::tuple RunInterruptibly(nb::handle timeout, nb::handle cancellation,
                           const Run& run) {
  std::vector<Tensor> fetches;
  Interruptibly(timeout, cancellation, [&](const RunOptions& options) {
    return run(options, &fetches);
  });
  return ToArrays(std::move(fetches));
}

template <typename Compile>
auto CompileInterruptibly(nb::handle timeout, nb::handle cancellation,
                          const Compile& compile) {
  return Interruptibly(timeout, cancellation, [&](const RunOptions& options) {
    return compile(CompileOptions{options.timeout, options.cancellation});
  });
}

nb::tuple Run(const CallableHolder& self, const nb::tuple& values,
              nb::handle timeout, nb::handle cancellation) {
  const std::shared_ptr<Callable> callable = self.Get();
  const std::vector<TensorSpec>& specs = callable->GetProgramShape().parameters;
  if (values.size() != specs.size())
    Check(InvalidArgument("the callable takes ", specs.size(),
                          " feeds, but was given ", values.size()));
  Feeds feeds(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) feeds.Add(specs[i], values[i]);
  return RunInterruptibly(
      timeout, cancellation,
      [&](const RunOptions& options, std::vector<Tensor>* fetches) {
        return callable->Run(feeds.tensors(), fetches, options);
      });
}

// `values` holds a (name, type name, value) for each feed.
nb::tuple RunStage(const SessionHolder& self, PartialRunHandle run,
                   const nb::list& values, const Names& fetch,
                   nb::handle timeout, nb::handle cancellation) {
  Feeds feeds(values.size());
  NamedTensors named;
  for (const nb::handle feed : values) {
    const TensorSpec spec = {nb::cast<std::string>(feed[0]),
                             DTypeFromName(nb::cast<std::string>(feed[1]))
                                 .value_or(DType::kInvalid)};
    feeds.Add(spec, feed[2]);
    named.emplace_back(spec.name, feeds.tensors().back());
  }
  return RunInterruptibly(
      timeout, cancellation,
      [&](const RunOptions& options, std::vector<Tensor>* fetches) {
        return self.session->PRun(run, named, fetch, fetches, options);
      });
}

void BindCallable(nb::module_& module) {
  using Self = CallableHolder;
  nb::class_<Self>(module, "Callable")
      .def("run", Run, nb::arg(), nb::arg().none(), nb::arg().none())
      .def("handle",
           [](Self& self) {
             return self.callable ? self.callable->handle() : 0;
           })
      .def("parameters",
           [](Self& self) {
             return Describe(self.Get()->GetProgramShape().parameters);
           })
      .def("results",
           [](Self& self) {
             return Describe(self.Get()->GetProgramShape().results);
           })
      .def("publish",
           [](Self& self, const std::string& name) {
             Call([&, held = self.Get()] { return held->Publish(name); });
           })
      .def("snapshot",
           [](Self& self, bool variables) {
             const std::string bytes = Call([&, held = self.Get()] {
               return held->Snapshot({.variables = variables});
             });
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("release", [](Self& self) {
        // If runs are in flight, the last of them releases it.
        const std::shared_ptr<Callable> held = std::move(self.callable);
        if (held.use_count() == 1) Call([&] { return held->Reset(); });
      });
}

nb::tuple GetStatus(const Cluster& cluster) {
  const ClusterStatus status = Call([&] { return cluster.GetStatus(); });
  nb::list workers;
  for (const WorkerStatus& worker : status.workers) {
    workers.append(nb::make_tuple(
        worker.device, worker.pid, worker.state, worker.plans,
        worker.bytes_in_use, worker.in_process_bytes_sent,
        worker.actor_bytes_sent, worker.mpi_bytes_sent, worker.waiting,
        worker.kind, worker.is_accelerator, worker.memory_bytes,
        worker.bytes_to_device, worker.bytes_from_device));
  }
  return nb::make_tuple(workers, status.sessions, status.plans,
                        status.published, status.published_lost);
}

void BindCluster(nb::module_& module) {
  nb::class_<Cluster>(module, "Cluster")
      .def_static("connect",
                  [](const std::string& name, int threads, int64_t memory_limit,
                     const std::string& log_level, const nb::bytes& device) {
                    return Hold(Call([&, choice = std::string(View(device))] {
                      return Cluster::Connect({.cluster = name,
                                               .threads = threads,
                                               .memory_limit = memory_limit,
                                               .log_level = log_level,
                                               .device = choice});
                    }));
                  })
      .def("is_client", &Cluster::is_client)
      .def("status", GetStatus)
      .def("serve", [](Cluster& self) { Call([&] { return self.Serve(); }); })
      .def("shut_down",
           [](Cluster& self) { Call([&] { return self.ShutDown(); }); })
      .def("reset",
           [](Cluster& self, const Names& containers) {
             Call([&] { return self.Reset(containers); });
           })
      .def("unpublish",
           [](Cluster& self, const std::string& name) {
             Call([&] { return self.Unpublish(name); });
           })
      .def("attach", [](Cluster& self, const std::string& name) {
        return CallableHolder(Call([&] { return self.Attach(name); }));
      });
}

// `model` is a path, or else the bytes of a GraphDef. `cluster` is a name or a
// Cluster.
SessionHolder OpenSession(const nb::bytes& model, bool is_path,
                          nb::handle cluster, const nb::dict& settings) {
  SessionOptions options = {
      .threads = nb::cast<int>(settings["threads"]),
      .allow_soft_placement = nb::cast<bool>(settings["allow_soft_placement"]),
      .force_actors = nb::cast<bool>(settings["force_actors"]),
      .optimize = nb::cast<bool>(settings["optimize"]),
      .replicas = nb::cast<int>(settings["replicas"]),
      .shared_containers = nb::cast<Names>(settings["shared_containers"]),
      .tags = nb::cast<Names>(settings["tags"]),
      .split = nb::cast<int>(settings["split"]),
      .microbatches = nb::cast<int>(settings["microbatches"]),
      .shard_optimizer = nb::cast<bool>(settings["shard_optimizer"]),
      .device = std::string(View(nb::cast<nb::bytes>(settings["device"]))),
  };
  if (!nb::try_cast(cluster, options.cluster))
    options.on = nb::cast<Cluster>(cluster);
  return {Hold(Call([&, bytes = View(model)] {
    return is_path ? Session::Load(std::string(bytes), options)
                   : Session::Create(bytes, options);
  }))};
}

nb::dict Signatures(const SessionHolder& self) {
  nb::dict signatures;
  for (const auto& [name, signature] : self.session->signatures())
    signatures[name.c_str()] =
        nb::make_tuple(Describe(signature.inputs), Describe(signature.outputs));
  return signatures;
}

// The tensors of a signature's inputs and of its outputs, by key.
nb::tuple TensorNames(const SessionHolder& self, const std::string& name) {
  const auto found = self.session->signatures().find(name);
  if (found == self.session->signatures().end())
    Check(NotFound("the model has no signature '", name, "'"));
  const auto by_key = [](const std::vector<SignatureTensor>& tensors) {
    nb::dict names;
    for (const SignatureTensor& tensor : tensors)
      names[tensor.key.c_str()] = tensor.tensor;
    return names;
  };
  return nb::make_tuple(by_key(found->second.inputs),
                        by_key(found->second.outputs));
}

nb::tuple Differentiate(const SessionHolder& self, const Names& y,
                        const Names& x, const Names& seeds,
                        const std::string& prefix) {
  const Gradients gradients = Call([&] {
    return self.session->AddGradients({y, x, seeds, prefix});
  });
  nb::dict of;
  for (const auto& [name, gradient] : gradients.of) of[name.c_str()] = gradient;
  return nb::make_tuple(of, gradients.seeds);
}

void BindSession(nb::module_& module) {
  using Self = SessionHolder;
  nb::class_<Self>(module, "Session")
      .def_static("open", OpenSession)
      .def("devices", [](Self& self) { return self.session->devices(); })
      .def("cluster", [](Self& self) { return Hold(self.session->cluster()); })
      .def("signatures", Signatures)
      .def("tensor_names", TensorNames)
      .def("add_gradients", Differentiate)
      .def("extend",
           [](Self& self, const nb::bytes& graph) {
             Call([&, bytes = View(graph)] {
               return self.session->Extend(bytes);
             });
           })
      .def("save_checkpoint",
           [](Self& self, const nb::bytes& prefix) {
             Call([&, path = std::string(View(prefix))] {
               return self.session->SaveCheckpoint(path);
             });
           })
      .def("restore_checkpoint",
           [](Self& self, const nb::bytes& prefix) {
             Call([&, path = std::string(View(prefix))] {
               return self.session->RestoreCheckpoint(path);
             });
           })
      .def(
          "compile",
          [](Self& self, const Names& feed, const Names& fetch,
             const Names& target, nb::handle timeout, nb::handle cancellation) {
            return CallableHolder(CompileInterruptibly(
                timeout, cancellation, [&](const CompileOptions& wait) {
                  return self.session->CompileWithin({feed, fetch, target},
                                                     wait);
                }));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def(
          "compile_signature",
          [](Self& self, const std::string& name, nb::handle timeout,
             nb::handle cancellation) {
            return CallableHolder(CompileInterruptibly(
                timeout, cancellation, [&](const CompileOptions& wait) {
                  return self.session->CompileSignatureWithin(name, wait);
                }));
          },
          nb::arg(), nb::arg().none(), nb::arg().none())
      .def("compile_snapshot",
           [](Self& self, const nb::bytes& snapshot) {
             return CallableHolder(Call([&, bytes = View(snapshot)] {
               return self.session->CompileSnapshot(bytes);
             }));
           })
      .def(
          "start_partial_run",
          [](Self& self, const Names& feed, const Names& fetch,
             const Names& target, nb::handle timeout, nb::handle cancellation) {
            return CompileInterruptibly(timeout, cancellation,
                                        [&](const CompileOptions& wait) {
                                          return self.session->PRunSetupWithin(
                                              {feed, fetch, target}, wait);
                                        });
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("run_stage", RunStage, nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg().none())
      .def("abandon_partial_run",
           [](Self& self, PartialRunHandle run) {
             if (IsForked()) return;
             const Unlocked unlocked;
             self.session->AbandonPRun(run);
           })
      .def("close",
           [](Self& self) { Call([&] { return self.session->Close(); }); });
}

}  // namespace

NB_MODULE(_native, module) {
  // A daemon thread may rightly hold a session when the interpreter exits.
  nb::set_leak_warnings(false);
  module.attr("version") = TROUPE_VERSION;
  nb::class_<CancellationToken>(
      module, "CancellationToken",
      "Ends the runs that were given it, from any thread.")
      .def(nb::init<>())
      .def("cancel", &CancellationToken::Cancel)
      .def_prop_ro("cancelled", &CancellationToken::cancelled);
  BindCallable(module);
  BindCluster(module);
  BindSession(module);
  BindJobs(module);
}

}  // namespace troupe::python
