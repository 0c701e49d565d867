// Finding the shared libraries that are loaded on first use.
//
// Nothing is loaded here and nothing is remembered. Thread-safe.
#ifndef TROUPE_RUNTIME_IO_INSTALLED_LIBRARY_H_
#define TROUPE_RUNTIME_IO_INSTALLED_LIBRARY_H_

#include <string>

#include "absl/status/statusor.h"

namespace troupe {

// A library that pip installs at SITE-PACKAGES/`parent`/`package`*/`file`.
struct PipLibrary {
  const char* title;
  const char* variable;  // Of the environment; it may name the file.
  const char* parent;
  const char* package;
  const char* file;
  const char* requirement;  // What pip is to install.
};

// An absolute path, or FAILED_PRECONDITION with what to install.
//
// Without the variable, the first of these site-packages folders that has the
// library counts: the one that holds Troupe's wheel, those of the environment
// that holds the program or the library, those of a build tree's venv, and
// those of the python3 on the PATH. The last place takes a run of Python, so a
// caller keeps the answer.
absl::StatusOr<std::string> FindPipLibrary(const PipLibrary& library);

// The absolute path of a module that is built with Troupe. It lies in
// lib/troupe of the build tree or the prefix, or in the wheel's package.
absl::StatusOr<std::string> FindOwnModule(const std::string& file);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_INSTALLED_LIBRARY_H_
