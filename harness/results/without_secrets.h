// Takes credentials out of results and of a case's files, before they are stored.
#pragma once

#include "harness/results/results.h"
#include "harness/support/files.h"

namespace rankcheck {

/// In its trainer and its id. Under `watch`, both come from a word of the user's command.
void hide_secrets_in_name(CaseResult& result);

/// In all that quotes a trainer or a script. A rerun command is for `shareable_command`.
void hide_secrets_in_texts(CaseResult& result);

/// In results that an earlier release wrote with the watched command as it was typed. Returns
/// whether they had any.
bool hide_secrets_in_stored(Results& results);

/// Copies the whole file, or only its two ends and a line that says how much is missing. `to` must
/// be new.
void copy_without_secrets(const fs::path& from, const fs::path& to, bool only_ends = false);

}  // namespace rankcheck
