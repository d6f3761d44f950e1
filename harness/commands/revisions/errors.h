// Why a revision of the user's code cannot be tried.
#pragma once

#include <stdexcept>

namespace rankcheck::revisions {

/// A revision cannot be judged: it cannot be checked out, built or installed.
class NoVerdict : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The same, for a reason that the user can mend: there is no such trainer, or other code ran.
class Refusal : public NoVerdict {
 public:
  using NoVerdict::NoVerdict;
};

}  // namespace rankcheck::revisions
