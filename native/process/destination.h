// Where this process's tape goes, as told by the RANKTAPE_* variables.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace ranktape {

// Reads the variables once, since the job may change them later. False if no output is set.
bool read_destination();

// With the tape's lock held. An empty `part` is nowhere, and an empty `spool` none.
void set_destination(const char* part, const char* spool);
bool has_destination();
bool has_spool();

// Creates the folder for the tape and stores its path. Returns 0 or an errno value.
int make_tape_folder(char* path, size_t capacity);

// When tapes go to a spool, starts the process that copies them out, unless one is running.
void ensure_copier(uint64_t space_share_ppm);
// Where there is no copier, starts a process that gives space back as a copier would.
void ensure_reclaimer(uint64_t space_share_ppm);

// The supervisor holds the tape open, in case the job removes its folder. This never waits.
void send_to_supervisor(const char* tape);

}  // namespace ranktape
