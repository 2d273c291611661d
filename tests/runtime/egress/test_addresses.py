"""On the decision alone: no connection is tried."""

import pytest

from tackroom.runtime.egress.upstream import address_problem

PRIVATE = ["127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1", "::1", "fd12::1", "fec0::1"]
DISGUISED = ["::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "::10.0.0.1"]
METADATA = ["169.254.169.254", "fe80::1", "fd00:ec2::254", "100.100.100.200", "168.63.129.16"]


def allowed(address, *, named, host="a.example.com"):
    return address_problem(host, address, named=named) is None


@pytest.mark.parametrize("address", PRIVATE + DISGUISED)
def test_a_private_address_needs_a_rule_that_names_the_host(address):
    assert (allowed(address, named=False), allowed(address, named=True)) == (False, True)


@pytest.mark.parametrize("address", METADATA)
def test_a_metadata_address_needs_a_rule_that_names_the_address(address):
    assert (allowed(address, named=True), allowed(address, named=True, host=address)) == (False, True)
    assert not allowed("::ffff:169.254.169.254", named=True)


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "224.0.0.1"])
def test_what_is_no_single_machine_is_never_reached(address):
    assert not allowed(address, named=True, host=address)


@pytest.mark.parametrize("address", ["93.184.215.14", "2606:2800:21f:cb07::1"])
def test_a_public_address_passes(address):
    assert allowed(address, named=False)
