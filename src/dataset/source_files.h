#pragma once

#include <string>
#include <vector>

#include "base/json.h"

// Whether a scan's files are the ones that a stored result came from. Only their contents decide that. Their sizes and
// times remember what was read, so that unchanged files are not read again.
namespace trainer {

// Changes whenever one of the files is written, replaced, added or removed. It is empty if that cannot be relied on:
// a file cannot be seen, or was written so recently that another write could get the same time.
std::string stamps_of(const std::vector<std::string>& files);

struct SourceIdentity {
  std::string contents;            // empty if the files changed while they were read
  std::vector<std::string> parts;  // the other files that the reader used, relative to the first file's folder
  std::string stamps;
};
TRAINER_JSON(SourceIdentity, contents, parts, stamps)

// For files that were just decoded. `stamps` are those of `files` from before that.
SourceIdentity identify_source(const std::vector<std::string>& files, const std::vector<std::string>& parts,
                               const std::string& stamps);

// If the files have the same contents but other stamps, as a copy does, `known` gets the new stamps.
bool is_same_source(const std::vector<std::string>& files, SourceIdentity& known);

}  // namespace trainer
