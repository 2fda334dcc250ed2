#include "api/run.h"
#include "base/atomic_files.h"
#include "base/network.h"
#include "base/system.h"
#include "base/url.h"
#include "files/file_source.h"
#include "files/paths.h"
#include "python/bindings.h"
#include "python/forks.h"

// These bindings give Python's launchers and controller what they need of the engine.

namespace shoal::python {
namespace {

std::vector<std::string> files_of(const std::vector<std::string>& data) {
  std::vector<std::string> paths;
  for (const DataFile& file : find_files(data, 1)) {
    if (file.pipe)
      throw InputError(file.name + ": a pipe cannot reach workers elsewhere. Save the data to a file first.");
    paths.push_back(file.place.root);
  }
  return paths;
}

std::vector<std::size_t> servers_by_host(const StrategyOptions& options, std::size_t hosts) {
  std::vector<std::size_t> counts(hosts);
  for (std::size_t server = 0; server < count_servers(options, hosts); ++server)
    ++counts[host_of_server(server, hosts)];
  return counts;
}

void bind_folders(nb::module_& module) {
  module.def("files_of", files_of, "data"_a);
  module.def(
      "is_among_inputs",
      [](const std::vector<std::string>& data, const std::string& path) { return is_among_inputs(data, path); },
      "data"_a, "path"_a);
  module.def(
      "refuse_as_output",
      [](const std::vector<std::string>& data, const std::string& path) { refuse_as_output(data, path); }, "data"_a,
      "path"_a);
  module.def("folder_for_large_files", [] { return folder_for_large_files().string(); });
  module.def("is_url", is_url, "place"_a);
  module.def("without_secrets", without_secrets, "place"_a);
  module.def(
      "link_file", [](const std::string& from, const std::string& to) { link_file(from, to, to); }, "source"_a,
      "target"_a, WithoutGil());
  module.def(
      "remove_folder", [](const std::string& folder) { remove_folder(folder); }, "folder"_a, WithoutGil());
  nb::class_<StagedPath>(module, "Staged")
      .def(nb::init<const std::string&>(), "target"_a)
      .def_static(
          "scratch", [](const std::string& parent) { return make_scratch_folder(parent); }, "parent"_a)
      .def_prop_ro("path", [](const StagedPath& staged) { return staged.path().string(); })
      .def("commit", &StagedPath::commit, WithoutGil());
  nb::class_<RunFolder>(module, "RunFolder", "Locks a run folder for as long as this object lives.")
      .def(nb::init<const std::string&, bool>(), "path"_a, "overwrite"_a, WithoutGil());
}

std::unique_ptr<ChildProcess> fork_to(nb::handle body, double timeout) {
  const nb::gil_scoped_release release;
  return std::make_unique<ChildProcess>(
      [body] {
        const nb::gil_scoped_acquire gil;
        body();
      },
      python_fork_hooks(ChildCode::kPython, timeout));
}

}  // namespace

void bind_cluster(nb::module_& module) {
  bind_folders(module);
  nb::class_<ChildProcess>(module, "ChildProcess", "A forked process, which is killed when this object is destroyed.")
      .def_static("fork", fork_to, "body"_a, "timeout"_a)
      .def_prop_ro("pid", &ChildProcess::pid)
      .def("ending", [](ChildProcess& child) { return child.ending(); });
  module.def(
      "wait_for_other_threads", [](double seconds) { return wait_until_asleep(other_python_threads(), seconds); },
      "seconds"_a,
      "Returns whether all other Python threads fell asleep in time. It keeps the GIL, so they stop when they need "
      "it.");
  module.def("describe_ending", describe_ending, "status"_a);
  module.def("process_age", os::process_age);
  module.def("interface_with", interface_with, "address"_a);
  module.def("host_identity", host_identity);
  module.def("servers_by_host", servers_by_host, "options"_a, "hosts"_a);

  nb::class_<Launch>(module, "Launch")
      .def(
          "__init__",
          [](Launch* self, int rank, int size, std::string master, int port, std::string secret) {
            new (self) Launch{rank, size, size, std::move(master), port, std::move(secret)};
          },
          "rank"_a = 0, "world_size"_a = 1, "master"_a = "", "port"_a = 0, "secret"_a = "")
      .def_static("of_this_process", &Launch::of_this_process)
      .def_ro("rank", &Launch::rank)
      .def_ro("world_size", &Launch::world_size);

  nb::class_<Recovery>(module, "Recovery")
      .def(nb::init<const RecoveryOptions&, std::size_t>(), "options"_a, "most_workers"_a)
      .def_prop_rw("restarts", &Recovery::restarts, &Recovery::count_from)
      .def(
          "after_loss",
          [](Recovery& recovery, int rank, const std::string& message, double now, bool may_shrink) {
            recovery.after_loss(WorkerLost(rank, message), may_shrink, now);
          },
          "rank"_a, "message"_a, "now"_a, "may_shrink"_a = false)
      .def_prop_ro("workers", &Recovery::workers)
      .def("found", &Recovery::found, "workers"_a, "now"_a)
      .def("wants_to_grow", &Recovery::wants_to_grow, "now"_a)
      .def("grow", &Recovery::grow, "now"_a);
}

}  // namespace shoal::python
