#include "client/python/native/jobs.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <exception>

#include "troupe/jobs.h"

namespace troupe::python {
namespace {

using Names = std::vector<std::string>;

// Paths, logs and Slurm's words need not be UTF-8.
nb::bytes Bytes(const std::string& text) {
  return nb::bytes(text.data(), text.size());
}
std::string Text(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

// An array goes as its shape and its values.
nb::object Figures(const std::map<std::string, double>& scalars,
                   const std::map<std::string, JobArray>& arrays) {
  nb::object figures = nb::cast(scalars);
  for (const auto& [name, array] : arrays)
    figures[nb::cast(name)] = nb::make_tuple(array.shape, array.values);
  return figures;
}

nb::dict Describe(const JobInfo& job) {
  nb::dict fields;
  fields["id"] = job.id;
  fields["name"] = job.name;
  fields["state"] = job.state_name();
  fields["note"] = Bytes(job.note);
  fields["step"] = job.progress.steps;
  fields["total_steps"] = job.progress.total_steps;
  fields["resumed_from_step"] = job.progress.resumed_from_step;
  fields["samples_per_second"] = job.progress.samples_per_second;
  fields["train"] = Figures(job.progress.train, job.progress.train_arrays);
  fields["evaluate"] =
      Figures(job.progress.evaluate, job.progress.evaluate_arrays);
  fields["workers"] = job.workers;
  fields["devices"] = job.devices;
  fields["restarts"] = job.restarts;
  fields["submitted"] = job.submitted.time_since_epoch().count();
  return fields;
}

// A Python exception, Ctrl-C's among them, ends the wait and is raised after
// it.
nb::dict Wait(const Jobs& jobs, JobId id, double timeout, nb::handle on_update,
              nb::handle on_log) {
  CheckNotForked();
  CancellationToken cancellation;
  // Looks at the job may be half a minute apart, and Ctrl-C cannot wait for
  // one.
  Interruption interruption(&cancellation);
  std::exception_ptr raised;
  const auto call_python = [&](const auto& call) {
    const nb::gil_scoped_acquire lock;
    try {
      if (raised == nullptr) call();
    } catch (...) {
      raised = std::current_exception();
      cancellation.Cancel();
    }
  };
  WaitOptions options = {.timeout = std::chrono::ceil<Clock::duration>(
                             std::chrono::duration<double>(timeout)),
                         .cancellation = interruption.token()};
  options.on_update = [&](const JobInfo& job) {
    call_python([&] {
      HandleSignals();
      on_update(Describe(job), ProgressText(job.progress));
    });
  };
  if (!on_log.is_none()) {
    options.on_log = [&](const std::string& text) {
      call_python([&] { on_log(Bytes(text)); });
    };
  }
  absl::StatusOr<JobInfo> job;
  {
    const Unlocked unlocked;
    job = jobs.Wait(id, options);
  }
  if (raised != nullptr) std::rethrow_exception(raised);
  if (!job.ok()) HandleSignals();
  Check(job.ok() ? job->error : job.status());
  return Describe(*job);
}

}  // namespace

void BindJobs(nb::module_& module) {
  nb::class_<Jobs>(module, "Jobs")
      .def_static(
          "connect",
          [](const std::string& cluster, int threads, const nb::bytes& device) {
            return Hold(Call([&, choice = Text(device)] {
              return Jobs::Connect(
                  {.cluster = cluster, .threads = threads, .device = choice});
            }));
          })
      .def(
          "submit",
          [](Jobs& self, const nb::bytes& path, int max_restarts,
             const Names& sbatch, const nb::bytes& program) {
            const SubmitOptions options = {max_restarts, sbatch, Text(program)};
            return Describe(Call(
                [&, file = Text(path)] { return self.Submit(file, options); }));
          })
      .def("batch_script",
           [](Jobs& self, const nb::bytes& path, const Names& sbatch,
              const nb::bytes& program) {
             const SubmitOptions options = {.sbatch = sbatch,
                                            .program = Text(program)};
             return Bytes(Call([&, file = Text(path)] {
               return self.BatchScript(file, options);
             }));
           })
      .def("all",
           [](Jobs& self) {
             nb::list jobs;
             for (const JobInfo& job : Call([&] { return self.List(); }))
               jobs.append(Describe(job));
             return jobs;
           })
      .def("get",
           [](Jobs& self, JobId id) {
             return Describe(Call([&] { return self.Get(id); }));
           })
      .def("log",
           [](Jobs& self, JobId id) {
             return Bytes(Call([&] { return self.ReadLog(id); }));
           })
      .def("wait", Wait, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("cancel", [](Jobs& self, JobId id) {
        return Describe(Call([&] { return self.Cancel(id); }));
      });
}

}  // namespace troupe::python
