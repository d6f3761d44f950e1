"""Spares the runs of `compare` most of their time, which is the import of torch.

The command starts as ever, shell scripts and all. Its Python process then asks for a `server`: a
process with the same command line, which has stopped short of the script and has imported torch.
That one forks. The fork takes on the first process's environment, arguments and streams, and goes
on into the script as the interpreter would have. The first process is now only its `stand_in`: it
passes signals on, and ends as the fork does. `likeness` says when a script could tell the
difference, and then the first process runs the script itself.

harness/commands/compare/fork_servers.h starts the servers, and ends what they have forked.
"""
