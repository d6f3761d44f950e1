#include "harness/commands/build.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>

#include "harness/commands/exit_status.h"
#include "harness/commands/run/trainers.h"
#include "harness/results/text.h"
#include "harness/support/choices.h"
#include "harness/support/interrupt.h"

namespace rankcheck {
namespace {

std::set<TorchPart> parts_named(const std::vector<std::string>& names) {
  if (names.empty())
    return {TorchPart::virtual_gpus, TorchPart::library, TorchPart::reference,
            TorchPart::validator};
  std::set<TorchPart> parts;
  for (const std::string& name : names) {
    const std::optional<TorchPart> part = from_name<TorchPart>(name);
    if (!part) throw UsageError(unknown_name("part", name, Names<TorchPart>::names));
    parts.insert(*part);
  }
  return parts;
}

}  // namespace

int build_parts(const BuildOptions& options) {
  return exit_status([&] {
    const std::set<TorchPart> parts = parts_named(options.parts);
    catch_interruptions();
    const NamedPython python = options.python ? usable_python(*options.python) : NamedPython();
    const Torch torch = options.afresh ? rebuild_parts(python, parts) : find_torch(python, parts);
    if (options.as_json) {
      std::cout << to_text({{"version", torch.version},
                            {"package", torch.package},
                            {"parts", torch.parts},
                            {"ready", torch.ready}})
                << '\n';
    } else {
      std::cout << printable(fmt::format("Ready for torch {}: {}\nThey are in {}\n", torch.version,
                                         fmt::join(torch.ready, ", "), torch.parts));
    }
    return Conclusion::passed;
  });
}

}  // namespace rankcheck
