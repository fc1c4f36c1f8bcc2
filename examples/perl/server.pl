# A small HTTP server in core Perl, with a process a connection. GET /primes counts the primes below 20,000.
use strict;
use warnings;
use IO::Socket::INET;

my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ENV{PORT}", Listen => 1024, ReuseAddr => 1) or die $!;
my $use_sieve = grep { $_ eq "--sieve" } @ARGV;
my $limit = 20_000;
$SIG{CHLD} = "IGNORE";

sub by_division {
    my $count = 0;
    NUMBER: for my $number (2 .. $limit) {
        $number % $_ or next NUMBER for 2 .. sqrt $number;
        $count++;
    }
    return $count;
}

sub by_sieve {
    my ($count, @crossed) = (0);
    for my $number (2 .. $limit) {
        next if $crossed[$number];
        $count++;
        for (my $multiple = $number**2; $multiple <= $limit; $multiple += $number) { $crossed[$multiple] = 1 }
    }
    return $count;
}

while (1) {
    my $client = $listener->accept or next;
    next if fork;
    while (my $request = <$client>) {
        while (<$client>) { last if /^\r?$/ }
        my $body = $request !~ m{^GET /primes} ? "ok" : $use_sieve ? by_sieve() : by_division();
        print $client "HTTP/1.1 200 OK\r\nContent-Length: " . length($body) . "\r\n\r\n$body";
    }
    exit;
}
