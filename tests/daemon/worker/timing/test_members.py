import random

from clwatchd.worker.timing.members import Member, declared, members_of


def names(source, name):
    return [(member.name, member.dimensions) for member in members_of(name, declared([source]))]


def test_members_are_found_through_typedefs_comments_and_attributes():
    source = """
    #define WIDE \\
        struct Decoy { int no; };
    struct __attribute__((packed, aligned(4))) Tag {
        unsigned int a, b[2][N + 1]; /* float c; */
        global float *d;  // int e;
        union { int f; float g; };
        struct Other h[3];
    };
    kernel void k(struct Tag t) { int local_variable; }
    typedef struct Tag First;
    typedef First Second;
    """
    assert names(source, "Second") == [("a", 0), ("b", 2), ("d", 0), ("f", 0), ("g", 0), ("h", 1)]
    assert members_of("Tag", declared([source]))[-1] == Member("h", 1, "struct Other")
    assert names(source, "struct Decoy") == []


def test_any_text_is_read_to_its_end():
    rng = random.Random(1)
    words = ["typedef", "struct", "union", "a", "b", "int", *"{};,[]()*#\n", "/*", "//", "__attribute__(("]
    for _ in range(3000):
        known = declared([" ".join(rng.choices(words, k=rng.randint(0, 30)))])
        assert all(isinstance(member, Member) for name in known for member in members_of(name, known))
    assert names("struct a " + "{ struct " * 5000, "b") == []
