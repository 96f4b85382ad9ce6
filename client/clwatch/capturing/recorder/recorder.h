// An OpenCL layer that tells `clwatch capture` what a program builds and launches. It decides nothing and writes
// no file. Whatever fails here, the program's call goes on as it was made. wire.py describes what is said.
#pragma once
#include "declarations.h"

extern struct api driver;  // what lies below this layer
void hook_objects(struct api *), hook_programs(struct api *), hook_kernels(struct api *);
void hook_launches(struct api *), hook_queues(struct api *);

// channel.c

enum topic { HELLO, BINARY, BUILD, LINK, EXPORT, SPECIALIZE, KERNEL, OFFER, CONTENTS };
enum { VERSION = 1, NUMBERS = 32, SHAPES = 64, BUCKETS = 768, TALLIES = 16384 };

struct call { int socket; };  // negative once it has failed, and then every answer is 0

// One kernel's counters, in memory shared with clwatch and with the program's other processes.
struct tally {
    u64 launches, timed, timed_nanoseconds;
    u64 wants_shapes, numbers[NUMBERS], shapes[SHAPES];  // written by clwatch: which launches to offer
    struct { u64 count, nanoseconds; } buckets[BUCKETS];  // a sampled launch counts for those that it stands for
};

extern struct tally *tallies;
int open_channel(void);
struct call begin(enum topic);
void put(struct call *, u64), put_bytes(struct call *, const void *, size_t), put_text(struct call *, const char *);
void put_info(struct call *, query *, handle, u32 name);
u64 get(struct call *), end(struct call *);

// objects.c

enum kind { VALUE, UNSET, LOCAL, BUFFER, IMAGE, SAMPLER, SVM, PIPE, GRAPHICS, OTHER };

struct argument { enum kind kind; size_t size, room; void *bytes; u64 extent; };

struct object {
    struct object *next;
    handle key;
    enum kind kind;
    u64 references;
    u64 extent;           // of memory: what it adds to a launch's shape
    u64 build, binary;    // of a program or a kernel: clwatch's numbers for them
    struct tally *tally;  // the rest is of a kernel
    u32 count, reaches_svm;
    struct argument *arguments;
};

struct object *find(handle), *remember(handle, enum kind);
struct object copy_of(handle);
u64 number(query *, handle, u32 name, size_t size), mixed(u64 hash, u64 value);

// kernels.c

struct tally *tally_of(handle queue, struct object *kernel);
void put_arguments(struct call *, const struct object *kernel);

// contents.c

enum stage { BEFORE, AFTER, REFUSED, UNREADABLE };
struct contents;
struct contents *read_request(struct call *);
void read_before(struct contents *, handle queue, u32 waits, const handle *list);
handle last_read(const struct contents *);
void read_after(struct contents *, handle queue, handle launch, int error), deliver(struct contents *);

// queues.c

int may_block(void);
void when_complete(handle event, struct tally *, u64 weight, struct contents *), collect(int patience);
